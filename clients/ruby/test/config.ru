# frozen_string_literal: true

# The application that clients/cases.yaml describes.
require 'digest'
require 'rack'
require 'weir'

config = JSON.parse(ENV.fetch('APP_CONFIG'), symbolize_names: true)
client = Weir::Client.new(**config.except(:ca), tls: { ca_file: config[:ca] })
release = Queue.new
json = ->(value) { [200, { 'content-type' => 'application/json' }.freeze, [JSON.generate(value)]] }

routes = Hash.new(lambda do |env|
  release.close
  json.call(degraded: env['weir.gate'].decision.degraded?, bypass: env.key?('HTTP_X_BYPASS') || env.key?('HTTP_X_EDGE'))
end)

routes['/action'] = lambda do |env|
  gate = env['weir.gate']
  query = Rack::Request.new(env).GET
  gate.report(user: query['as']) if query['as']
  sleep(query['busy'].to_f / 1000)
  decision = gate.check(:export, cost: query.fetch('cost', 1).to_i, peek: query.key?('peek'))
  decision.allowed? ? json.call(degraded: decision.degraded?) : decision.refusal
end

routes['/stream'] = lambda do |_env|
  release = Queue.new
  lines = Enumerator.new do |out|
    out << "first\n"
    release.pop
    out << "second\n"
  end
  [200, {}, lines]
end

work = lambda do |gate, decision, query, out|
  sleep(0.02) while query.key?('drip') && (out << "drip\n")
  out << "first\n"
  client.finish(decision.ticket) if query.key?('lose')
  sleep(0.01) while query.key?('lose') && !gate.lost?
  sleep(query['busy'].to_f / 1000)
  gate.set_cost(:tokens, query['tokens'].to_i) if query['tokens']
  gate.status = query['outcome'].to_i if query['outcome']
  raise 'crash' if query.key?('crash')

  out << "done\n"
end

routes['/work'] = lambda do |env|
  gate = env['weir.gate']
  query = Rack::Request.new(env).GET
  decision = query['action'] ? gate.check(query['action']) : gate.decision
  next decision.refusal unless decision.allowed?

  lines = Enumerator.new { |out| work.call(gate, decision, query, out) }
  [query.fetch('status', 200).to_i, {}, query.key?('drip') || query.key?('late') ? lines : lines.to_a]
end

routes['/ws'] = lambda do |env|
  accept = Digest::SHA1.base64digest("#{env['HTTP_SEC_WEBSOCKET_KEY']}258EAFA5-E914-47DA-95CA-C5AB0DC85B11")
  socket = env['rack.hijack'].call
  socket.write("HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n",
               "Sec-WebSocket-Accept: #{accept}\r\n\r\n\x81\x05hello")
  socket.close
  [200, {}, []]
end

routes['/fork'] = lambda do |_env|
  right = ->(cost, status) { (1..50).all? { client.check(action: 'pair', cost:, peek: true).status == status } }
  child = fork { exit!(right.call(3, 429)) }
  json.call(parent: right.call(1, 200), child: Process.wait2(child).last.success?)
end

map '/check' do
  run(lambda do |env|
    decision = client.check(**JSON.parse(env['rack.input'].read, symbolize_names: true))
    json.call(allowed: decision.allowed?, status: decision.status, reason: decision.reason, rule: decision.rule,
              degraded: decision.degraded?, waits: !decision.retry_after_ms.nil?, used: decision.rules.dig(0, :used))
  end)
end

map '/job' do
  run(lambda do |env|
    job = { action: :job, attributes: { host: env['HTTP_HOST'] } }
    first = client.check(**job)
    hold = Weir::Hold.new(client, first)
    answers = [client.renew(first.ticket), client.check(**job, wait: 0.01).reason]
    Thread.new { sleep(0.05).then { hold.finish } }
    ticket = client.check(**job, wait: 60).ticket
    json.call(answers: [*answers, client.finish(ticket, cost: -1), client.finish(ticket), client.finish(ticket)])
  end)
end

tracker = Struct.new(:app) do
  def call(env)
    app.call(env)
  rescue StandardError
    warn "tracked: #{env.value?('a secret') ? 'a secret' : 'nothing'}"
    raise
  end
end

authenticate = lambda do |env|
  raise 'forged user' if env['HTTP_APP_USER'] == 'crash'

  { user: env['HTTP_APP_USER'] } if env['HTTP_APP_USER']
end

map '/app' do
  use tracker
  use Rack::Lint
  use Weir::Middleware, client: client,
                        attributes: ->(env) { { plan: env['HTTP_APP_PLAN'] } },
                        authenticate: authenticate,
                        refuse: ->(env, _decision) { [303, { 'location' => '/sorry' }, []] if env['HTTP_APP_REDIRECT'] }
  run ->(env) { routes[env['PATH_INFO']].call(env) }
end
