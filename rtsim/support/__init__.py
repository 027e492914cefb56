"""What any layer may use: the cache of compiled code, progress reports, install hints, lazy imports, safe writes."""
