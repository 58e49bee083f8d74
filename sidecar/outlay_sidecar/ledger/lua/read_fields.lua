#!lua flags=no-writes
-- Reads the same fields of many hashes. This is a script of its own, apart from the library. As one
-- command, it costs the sidecar's event loop a fraction of what a pipeline would.
--
-- KEYS  the hashes
-- ARGV  the fields
--
-- Returns each hash's values, in order.

local rows = {}
for index, key in ipairs(KEYS) do
  rows[index] = redis.call('HMGET', key, unpack(ARGV))
end
return rows
