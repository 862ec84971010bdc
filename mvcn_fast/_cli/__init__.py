"""The `mvcn` command. Commands import what they need when they run, so that `--help` needs no torch."""
