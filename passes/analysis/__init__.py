"""Facts about IR that several passes need. They change nothing."""
