package redis

import (
	"crypto/sha256"
	"encoding/base64"

	goredis "github.com/redis/go-redis/v9"

	"github.com/breakwater-cache/breakwater/store"
)

// digest keeps visitors' text out of Redis keys.
func digest(text string) string {
	return string(appendDigest(nil, text))
}

func appendDigest(b []byte, text string) []byte {
	sum := sha256.Sum256([]byte(text))
	return base64.RawURLEncoding.AppendEncode(b, sum[:16])
}

// urlKey exists while Redis may hold, or a node may be fetching, any response
// for a URL. It lists their keys. Its hash tag puts all keys of the URL in one Cluster slot.
func (s *Store) urlKey(host, uri string) string {
	return s.keysOf(&store.Key{Host: host, URI: uri})[0]
}

// keysOf returns the keys that the entry scripts take: the URL's, the hash of
// variants, and the hit-for-miss entry. There is room to append a lease's.
func (s *Store) keysOf(key *store.Key) []string {
	b := append(append(make([]byte, 0, 128), s.options.Prefix...), '{')
	b = append(appendDigest(b, key.Host+" "+key.URI), '}')
	url := len(b)
	b = appendDigest(b, key.ID)
	all := string(append(b, ":m"...)) // each name starts the next
	return append(make([]string, 0, 4), all[:url], all[:len(b)], all)
}

func (s *Store) logKey() string     { return s.options.Prefix + "{log}" }
func (s *Store) probeKey() string   { return s.logKey() + ":probe" }
func (s *Store) historyKey() string { return s.logKey() + ":history" }
func (s *Store) usersKey() string   { return s.logKey() + ":users" }
func (s *Store) secretKey() string  { return s.logKey() + ":secret" }

func (s *Store) channel() string      { return s.options.Prefix + "events" }
func (s *Store) usersChannel() string { return s.options.Prefix + "users" }

func fieldOf(v store.Variant) string { return base64.RawURLEncoding.EncodeToString(v[:]) }

// luaCommon has what the entry scripts share. A variant's times are in the field
// "t"..variant as "id began received expires drops", in Redis's microseconds.
const luaCommon = `
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
local function times(key, variant)
	local text = redis.pcall('HGET', key, 't' .. variant)
	if type(text) ~= 'string' then return nil end
	local id, began, received, expires, drops = string.match(text, '^(%w+) (%d+) (%d+) (%d+) (%d+)$')
	if not id then return nil end
	return {id = id, began = tonumber(began), received = tonumber(received), expires = tonumber(expires), drops = tonumber(drops)}
end
local function current()
	local generation = redis.pcall('HGET', KEYS[1], 'generation')
	return type(generation) == 'string' and generation == redis.pcall('HGET', KEYS[2], 'generation')
end
local function claimURL(generation)
	if type(redis.pcall('HLEN', KEYS[1])) ~= 'number' then redis.call('DEL', KEYS[1]) end
	if redis.call('HSETNX', KEYS[1], 'generation', generation) == 1 then redis.call('PEXPIRE', KEYS[1], 10000) end
end
`

// luaRead finds a variant, or else the hit-for-miss entry. ARGV: the Vary fields guessed,
// their variant, the variant for no Vary, an id not to send, the most bytes to
// send. It returns the true Vary fields and, if it finds something: which key
// has it, the variant, microseconds since it began and arrived, and the value
// or, if that is too large, its size.
const luaRead = `
local function read()
	local vary = ''
	local function found(index, variant)
		local t = times(KEYS[index], variant)
		if not t or t.drops <= now then return nil end
		if t.id == ARGV[4] then return {vary} end
		local size = redis.call('HSTRLEN', KEYS[index], 'v' .. variant)
		if size == 0 then return nil end
		local value = size
		if size <= tonumber(ARGV[5]) then value = redis.call('HGET', KEYS[index], 'v' .. variant) end
		return {vary, index, variant, now - t.began, now - t.received, value}
	end
	if current() then
		vary = redis.call('HGET', KEYS[2], 'vary') or ''
		if vary ~= '' and vary ~= ARGV[1] then return {vary} end
		local entry = found(2, vary == '' and ARGV[3] or ARGV[2])
		if entry then return entry end
	end
	return found(3, ARGV[3]) or {vary}
end
`

var readScript = goredis.NewScript(luaCommon + luaRead + `return read()`)

// lockScript reads, then tries for the lease in KEYS[4]. Further ARGV: the
// owner's token, the lease's milliseconds, 1 to try only if read finds nothing and not
// to wait. It returns what read does after 0 if it took the lease, or else the
// milliseconds that the lease has left. A waiter adds "+" to the lease's value.
var lockScript = goredis.NewScript(luaCommon + luaRead + `
local reply, left, early = read(), 1, ARGV[8] == '1'
if early and (#reply > 1 or reply[1] ~= '') then
elseif redis.call('SET', KEYS[4], ARGV[6], 'NX', 'PX', ARGV[7]) then
	left = 0
	claimURL(ARGV[6])
elseif not early then
	local owner = redis.pcall('GET', KEYS[4])
	if type(owner) == 'string' and string.sub(owner, -1) ~= '+' then redis.call('APPEND', KEYS[4], '+') end
	left = redis.call('PTTL', KEYS[4])
	if left < 0 then redis.call('PEXPIRE', KEYS[4], ARGV[7]) end
	left = math.max(left, 1)
end
table.insert(reply, 1, left)
return reply
`)

// putScript stores a variant unless a newer one is there. If the key has the most
// variants already, a stale one or else the oldest makes room. ARGV: the variant, its
// Vary fields, the value, its id, microseconds since it began and arrived and
// until it expires and drops, the most variants, 1 for hit-for-miss, its owner
// or "" to leave it unlisted. With a lease in KEYS[4], it then releases that, using three more arguments: the
// token, the channel and the message.
var putScript = goredis.NewScript(luaCommon + luaRelease + `
local variant, key = ARGV[1], KEYS[2]
local began, drops = now - ARGV[5], now + ARGV[8]
local function keep(name)
	local wanted = math.ceil(ARGV[8] / 1000)
	if redis.call('PTTL', name) < wanted then redis.call('PEXPIRE', name, string.format('%.0f', wanted)) end
end
local function write()
	local stamp = string.format('%s %.0f %.0f %.0f %.0f', ARGV[4], began, now - ARGV[6], now + ARGV[7], drops)
	redis.call('HSET', key, 't' .. variant, stamp, 'v' .. variant, ARGV[3])
	keep(key)
end
local function put()
	-- No DEL comes first: Redis would then let the script write past maxmemory.
	if ARGV[10] == '1' then
		key = KEYS[3]
		if type(redis.pcall('HLEN', key)) ~= 'number' then redis.call('DEL', key) end
		write()
		return 1
	end
	claimURL(ARGV[4])
	if not current() or redis.call('HGET', key, 'vary') ~= ARGV[2] then redis.call('DEL', key) end
	local old = times(key, variant)
	if old and old.began > began and old.began <= now then return 0 end
	if not old then
		local count, victim, rank = 0, nil, math.huge
		for _, field in ipairs(redis.call('HKEYS', key)) do
			if string.sub(field, 1, 1) == 't' then
				local other = string.sub(field, 2)
				local t = times(key, other)
				count = count + 1
				local since = (t and t.expires > now) and t.received or 0
				if since < rank then victim, rank = other, since end
			end
		end
		if count >= tonumber(ARGV[9]) then redis.call('HDEL', key, 't' .. victim, 'v' .. victim) end
	end
	redis.call('HSET', key, 'generation', redis.call('HGET', KEYS[1], 'generation'), 'vary', ARGV[2])
	if ARGV[11] ~= '' and redis.call('HLEN', KEYS[1]) <= tonumber(ARGV[9]) then redis.call('HSET', KEYS[1], key, ARGV[11]) end
	write()
	keep(KEYS[1])
	redis.call('DEL', KEYS[3])
	return 1
end
local stored = put()
if KEYS[4] then release(KEYS[4], ARGV[12], ARGV[13], ARGV[14]) end
return stored
`)

// deleteScript removes a variant unless a newer one has replaced it. ARGV: the
// variant, its id, microseconds since it began, 1 for hit-for-miss.
var deleteScript = goredis.NewScript(luaCommon + `
local key = ARGV[4] == '1' and KEYS[3] or KEYS[2]
local t = times(key, ARGV[1])
if t and (t.id == ARGV[2] or t.began < now - ARGV[3]) then redis.call('HDEL', key, 't' .. ARGV[1], 'v' .. ARGV[1]) end
return 1
`)

// listScript returns every variant as luaRead does a large one.
var listScript = goredis.NewScript(luaCommon + `
local reply = {}
if not current() then return reply end
for _, field in ipairs(redis.call('HKEYS', KEYS[2])) do
	local variant = string.sub(field, 2)
	local t = string.sub(field, 1, 1) == 't' and times(KEYS[2], variant)
	if t and t.drops > now then
		table.insert(reply, {2, variant, now - t.began, now - t.received, redis.call('HSTRLEN', KEYS[2], 'v' .. variant)})
	end
end
return reply
`)

// renewScript extends a lease that is still its owner's. ARGV: token, milliseconds.
var renewScript = goredis.NewScript(`
local owner = redis.call('GET', KEYS[1])
if owner == ARGV[1] or owner == ARGV[1] .. '+' then return redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
return 0
`)

// luaRelease ends a lease that is still its owner's. Unless it knows that nobody
// waits, it wakes the waiters, since there may be an entry for them.
const luaRelease = `
local function release(key, token, channel, message)
	local owner = redis.call('GET', key)
	if owner == token then return redis.call('DEL', key) end
	if owner == token .. '+' then redis.call('DEL', key) end
	return redis.call('PUBLISH', channel, message)
end
`

var releaseScript = goredis.NewScript(luaRelease + `return release(KEYS[1], ARGV[1], ARGV[2], ARGV[3])`)
