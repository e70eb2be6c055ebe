-- Sends an exact count of requests, each with its number in place of the placeholder, and exits.
local count, distinct, expected, parts, digits
local allowed, sent, answered = 0, 0, 0
local NEVER_MS = 1e9

function init(args)
  local placeholder, method, body = args[1], args[2], args[3]
  count, distinct, expected = tonumber(args[4]), tonumber(args[5]), tonumber(args[6])
  -- As wide as the placeholder, so that Content-Length stays right.
  digits = "%0" .. #placeholder .. "d"
  parts = {}
  local template = wrk.format(method, nil, nil, body ~= "" and body or nil)
  for part in (template .. placeholder):gmatch("(.-)" .. placeholder) do
    table.insert(parts, part)
  end
end

-- wrk asks this before each request, and has no other way to leave one unsent.
function delay()
  allowed = allowed + 1
  return allowed <= count and 0 or NEVER_MS
end

function request()
  sent = sent + 1
  return table.concat(parts, digits:format(sent % distinct))
end

function response(status, _, body)
  if status ~= expected then
    io.stderr:write(string.format("got %d, not %d: %s", status, expected, body))
    os.exit(1)
  end
  answered = answered + 1
  if answered == count then
    os.exit(0)
  end
end

function done()
  io.stderr:write(string.format("only %d of %d were answered in time", answered, count))
  os.exit(1)
end
