"""The drivers that ship with rtsim, one a protocol, found by entry point as a third party's are."""
