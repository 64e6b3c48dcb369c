# frozen_string_literal: true

# Has Rack::Attack decide the requests of a combined log, under the rules of weir.yaml and on
# the log's clock. Only the deciding is timed. Prints seconds, seconds of CPU, and refusals.
require 'active_support'
require 'active_support/cache'
require 'active_support/notifications'
require 'rack'
require 'rack/attack'
require 'time'

# The time of the request in hand, which is what Time.now gives.
module LogClock
  class << self
    # @return [Time]
    attr_accessor :now
  end

  # @return [Time]
  def now = LogClock.now
end

LINE = /\A(\S+) \S+ (\S+) \[([^\]]+)\] "(\S+) (\S+)/
times = Hash.new { |known, text| known[text] = Time.strptime(text, '%d/%b/%Y:%H:%M:%S %z') }
requests = File.foreach(ARGV.fetch(0)).map do |line|
  ip, user, time, method, path = LINE.match(line).captures
  env = { 'REMOTE_ADDR' => ip, 'REQUEST_METHOD' => method, 'SCRIPT_NAME' => '', 'PATH_INFO' => path }
  env['REMOTE_USER'] = user unless user == '-'
  [times[time], env]
end

Rack::Attack.cache.store = ActiveSupport::Cache::MemoryStore.new(size: 1 << 30)
Rack::Attack.safelist('health') { |r| r.path == '/health' }
Rack::Attack.throttle('anonymous', limit: 60, period: 60) { |r| r.ip unless r.env['REMOTE_USER'] }
Rack::Attack.throttle('api', limit: 120, period: 60) { |r| r.env['REMOTE_USER'] if r.path.start_with?('/api/') }
Rack::Attack.throttle('web', limit: 100, period: 60) { |r| r.env['REMOTE_USER'] unless r.path.start_with?('/api/') }

OK = [200, {}, []].freeze
app = Rack::Attack.new(->(_env) { OK })
Time.singleton_class.prepend(LogClock)
clocks = -> { [Process::CLOCK_MONOTONIC, Process::CLOCK_PROCESS_CPUTIME_ID].map { |id| Process.clock_gettime(id) } }
GC.start
before = clocks.call
refused = 0
# A request is let go once it is decided, as in a server.
while (request = requests.shift)
  LogClock.now, env = request
  refused += 1 if app.call(env).first == 429
end
puts [*clocks.call.zip(before).map { |to, from| to - from }, refused].join(' ')
