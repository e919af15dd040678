"""SQL as trees, their spelling on each engine, the guard on SELECT, and regexes."""
