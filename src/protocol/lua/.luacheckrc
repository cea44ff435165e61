std = "lua51"
read_globals = { "redis", "cmsgpack", "KEYS", "ARGV" }
max_line_length = 100
files["redis.d.lua"] = { globals = { "redis", "cmsgpack", "KEYS", "ARGV" }, unused_args = false }
