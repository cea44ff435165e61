---@meta
-- What the server gives a script, declared for the type checker. This file is never sent.

---@type string[]
KEYS = {}

---@type string[]
ARGV = {}

redis = {}

---@param ... string
---@return any
function redis.call(...) end

---@param ... string
---@return any
function redis.pcall(...) end

---@type (fun(...: string): boolean)?
redis.acl_check_cmd = nil

---@param text string
---@return string
function redis.sha1hex(text) end

---@param text string
---@return table
function redis.error_reply(text) end

cmsgpack = {}

---@param value any
---@return string
function cmsgpack.pack(value) end

---@param packed string
---@return any
function cmsgpack.unpack(packed) end
