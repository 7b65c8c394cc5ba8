"""Small rewrites that need the layouts. Each stands alone."""
