# frozen_string_literal: true

# Usage: rack_attack.rb INITIALIZER < HITS. See e2e/peers_test.go.
require 'json'
require 'active_support'
require 'active_support/cache'
require 'active_support/notifications'
require 'rack'
require 'rack/attack'

now = nil
Time.define_singleton_method(:now) { now }
Rack::Attack.cache.store = ActiveSupport::Cache::MemoryStore.new
Rack::Attack.throttled_response_retry_after_header = true
load ARGV.fetch(0)

# The application answers with the status that the request asks for.
app = Rack::Attack.new(->(env) { [Integer(env.fetch('HTTP_APP_STATUS', 200)), {}, []] })

answers = JSON.parse($stdin.read).map do |hit|
  now = Time.at(0, hit['time'], :usec)
  env = Rack::MockRequest.env_for('/', method: hit['method'], 'REMOTE_ADDR' => hit['ip'])
  env['PATH_INFO'], _, env['QUERY_STRING'] = hit['uri'].partition('?')
  hit['header']&.each { |name, value| env["HTTP_#{name.upcase.tr('-', '_')}"] = value }
  status, header, = app.call(env)
  { status:, header: header.transform_keys(&:downcase).merge('ratelimit-name' => env['rack.attack.matched']) }
end
puts JSON.generate(answers)
