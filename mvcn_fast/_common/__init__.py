"""What any part needs: errors, devices, progress, intervals and atomic writes."""
