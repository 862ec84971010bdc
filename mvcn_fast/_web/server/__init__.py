"""`mvcn serve`: predictions over HTTP."""
