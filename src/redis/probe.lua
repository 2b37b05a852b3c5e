-- Fails if `decide.lua` would, on any key. It writes nothing, and ARGV[1] is the key of no limit.
redis.call('TIME')
for _, command in ipairs({ { 'GET', ARGV[1] }, { 'SET', ARGV[1], '', 'XX' } }) do
  local reply = redis.pcall(unpack(command))
  local problem = type(reply) == 'table' and reply.err or ''
  -- The user may be allowed only its limits' keys, and in a cluster this one may be elsewhere.
  if string.find(problem, ' run ') then
    return redis.error_reply('NOPERM this user may not run ' .. command[1])
  elseif string.find(problem, 'cluster is down') then
    return redis.error_reply('CLUSTERDOWN the cluster is down')
  elseif string.match(problem, '^%u+ ') and not string.match(problem, '^ERR ') and not string.match(problem, '^NOPERM ') then
    return redis.error_reply(problem)
  end
end
return 1
