package redis

import (
	"context"
	"slices"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

const (
	maxRecords  = 50_000
	maxLogBytes = 8 << 20
	// historiesPerLog is how often the history is saved while the log turns over
	// once, so that the saved one always reaches into the log.
	historiesPerLog = 4
	appendBatch     = 100
)

// luaLog finds the last record of the log, a stream whose ids are epoch-number. It
// starts a new log if there is none. ARGV: a new epoch, a nonce, the channel.
//
// The log has no expiry, so that no volatile-* policy evicts it. PERSIST is also a
// write that a full Redis allows, after which Redis allows the script's others.
const luaLog = `
redis.call('PERSIST', KEYS[1])
local function field(entry, name)
	for i = 1, #entry[2], 2 do
		if entry[2][i] == name then return entry[2][i + 1] end
	end
end
local last = redis.pcall('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1]
if not last then
	last = {ARGV[1] .. '-1', {'nonce', ARGV[2] .. '.'}}
	redis.call('DEL', KEYS[1])
	redis.call('XADD', KEYS[1], last[1], unpack(last[2]))
	redis.call('PUBLISH', ARGV[3], '` + eventRecord + `' .. last[1] .. ' ' .. last[2][2] .. '\n')
end
`

var openScript = goredis.NewScript(luaLog + `return last[1] .. ' ' .. (field(last, 'nonce') or '')`)

// appendScript adds a record, and drops the oldest ones to make room. It returns how many
// nodes listen, and 1 if the history is due to be saved. Each record has the total size of those up to it,
// with 64 bytes each for Redis's own use. Further ARGV: the record, the most
// records, the most bytes, the bytes between two saves of the history.
var appendScript = goredis.NewScript(luaLog + `
local epoch, number = string.match(last[1], '^(%d+)-(%d+)$')
local id = epoch .. '-' .. string.format('%.0f', number + 1)
local before = tonumber(field(last, 'total') or 0) or 0
local total = before + #ARGV[4] + 64
redis.call('XADD', KEYS[1], 'MAXLEN', ARGV[5], id, 'nonce', ARGV[2], 'record', ARGV[4], 'total', string.format('%.0f', total))
while total > tonumber(ARGV[6]) do
	local first = redis.call('XRANGE', KEYS[1], '-', '+', 'COUNT', 1)[1]
	local start = tonumber(field(first, 'total') or 0) or 0
	if start <= total and total - start <= tonumber(ARGV[6]) then break end
	redis.call('XTRIM', KEYS[1], 'MAXLEN', redis.call('XLEN', KEYS[1]) - 1)
end
redis.call('PUBLISH', ARGV[3], '` + eventRecord + `' .. id .. ' ' .. ARGV[2] .. '\n' .. ARGV[4])
local listeners = redis.call('PUBLISH', ARGV[3], '` + eventLog + `')
return {listeners, math.floor(total / ARGV[7]) > math.floor(before / ARGV[7]) and 1 or 0}
`)

// discardScript deletes the log if it still has the epoch in ARGV[1]. It tells the
// nodes on the channel in ARGV[2] to read it, so that they find it gone and do not
// take the next one for its sequel.
var discardScript = goredis.NewScript(`
local last = redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)
if last[1] and string.match(last[1][1], '^%d+') == ARGV[1] then
	redis.call('DEL', KEYS[1])
	redis.call('PUBLISH', ARGV[2], '` + eventDiscard + `')
end
return 1
`)

// openLog starts a log if there is none, and returns its last record.
func (s *stream) openLog(ctx context.Context) (cursor, error) {
	last, err := openScript.Run(ctx, s.client, []string{s.key}, newEpoch(), newNonce(), s.events).Text()
	return parseCursor(last), err
}

// appendRecords adds records to the log, and returns once they have come back and
// taken effect here, so that they count once and in the log's order.
func (s *stream) appendRecords(parent context.Context, records []record, timeout time.Duration) error {
	for batch := range slices.Chunk(records, appendBatch) {
		var nonces []string
		var historyIsDue bool
		for _, r := range batch {
			nonce, text := s.receipts.expect(), r.encode()
			ctx, cancel := s.withTimeout(parent, timeout+transferTime(int64(len(text))))
			reply, err := appendScript.Run(ctx, s.client, []string{s.key},
				newEpoch(), nonce, s.events, text, maxRecords, s.logBytes, s.logBytes/historiesPerLog).Int64Slice()
			cancel()
			reply = append(reply, 0, 0) // for a call that has failed
			s.receipts.await(nonce, int(reply[0]), s.options.Timeout)
			if err != nil {
				return err
			}
			nonces, historyIsDue = append(nonces, nonce), historyIsDue || reply[1] == 1
		}
		if err := s.readBack(nonces, timeout); err != nil {
			return err
		}
		if historyIsDue {
			signal(s.saveHistory)
		}
	}
	return nil
}

func (s *stream) readBack(nonces []string, timeout time.Duration) error {
	arrived := s.awaitApplied(nonces[len(nonces)-1], timeout)
	if !arrived {
		if err := s.catchUp(timeout); err != nil {
			return err
		}
	}
	m := s.mirror.Load()
	if slices.ContainsFunc(nonces, func(nonce string) bool { return !m.applied(nonce) }) {
		return errLogLost
	}
	return nil
}
