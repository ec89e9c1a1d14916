"""Workers for the runtimes that only Python can load. The twinrun program starts them."""
