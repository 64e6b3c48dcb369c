# frozen_string_literal: true

require_relative 'body'
require_relative 'hold'

module Weir
  # One request's decision, what it holds, and further calls under its identity: env['weir.gate'].
  class Gate < Hold
    attr_reader :decision

    def initialize(decision, client, identity)
      super(client, decision)
      @decision = decision
      @identity = identity
    end

    # Judges a named action, and waits out its delay. What it holds is finished with the request.
    def check(action, attributes: {}, cost: nil, peek: false, wait: 0)
      attributes = @identity[:attributes].to_h.merge(attributes)
      decision = @client.check(**@identity.merge(attributes:), action:, cost:, peek:, wait:)
      keep(decision)
      sleep(decision.delay_ms / 1000.0) unless peek || decision.delay_ms.zero?
      decision
    end

    # Tells the server whom the application authenticated. Later checks use that identity.
    def report(authenticated)
      @identity = @identity.merge(authenticated:)
      @client.report(**@identity)
    end

    # The identity holds the request's credentials, which do not belong in error reports.
    def inspect = "#<Weir::Gate #{decision.reason}>"
  end

  # Rack middleware. It judges each request, and leaves its Gate in env['weir.gate'].
  class Middleware
    # +attributes+ and +authenticate+ take the env and return a hash or nil.
    # +refuse+ takes the env and the decision, and returns a response, or nil for the default.
    def initialize(app, client:, attributes: nil, authenticate: nil, refuse: nil)
      @app = app
      @client = client
      @attributes = attributes
      @authenticate = authenticate
      @refuse = refuse
    end

    def call(env)
      gate = admit(env)
      gate.decision.allowed? ? run(env, gate) : with_headers(gate.decision, *refusal(env, gate.decision))
    end

    private

    # Finishes the request however it ends, be it by a throw.
    def run(env, gate)
      sleep(gate.decision.delay_ms / 1000.0) unless gate.decision.delay_ms.zero?
      status, headers, body = with_headers(gate.decision, *@app.call(env))
      # Some servers take a status of -1 for a response that comes later.
      finish = -> { gate.finish(status: (status.to_i if status.to_i.positive?)) }
      # An Array runs none of the application's code, and a server need not close a hijacked response.
      body.is_a?(Array) || env['rack.hijack_io'] || status == -1 ? finish.call : body = Body.new(body, &finish)
      response = [status, headers, body]
    ensure
      gate.finish(status: 500, aborted: true) unless response
    end

    # The response's own headers win, as they may be those of a named action.
    def with_headers(decision, status, headers, body)
      [status, headers.merge(decision.headers.except(*headers.keys.map(&:downcase))), body]
    end

    def admit(env)
      request = describe(env)
      identity = { request:, attributes: @attributes&.call(env), authenticated: @authenticate&.call(env) }
      decision = @client.check(**identity)
      env['weir.gate'] = Gate.new(decision, @client, identity)
    ensure
      # An error takes the env to the application's handlers and trackers.
      names = decision&.strip || @client.bypass_headers(request.to_h[:headers].to_h.keys)
      names.each { |name| env.delete("HTTP_#{name.upcase.tr('-', '_')}") }
    end

    def refusal(env, decision)
      own = @refuse&.call(env, decision)
      return own if own

      status, headers, body = decision.refusal
      [status, headers, env['REQUEST_METHOD'] == 'HEAD' ? [] : body]
    end

    def describe(env)
      uri = env['REQUEST_URI'] || "#{env['SCRIPT_NAME']}#{env['PATH_INFO']}?#{env['QUERY_STRING']}"
      lines = env.select { |name, _| name.to_s.start_with?('HTTP_', 'CONTENT_') }
      headers = lines.to_h { |name, value| [latin1(name).delete_prefix('HTTP_').tr('_', '-'), latin1(value)] }
      # A Unix socket's peer is this machine.
      peer = env['REMOTE_ADDR'].to_s.empty? ? '127.0.0.1' : env['REMOTE_ADDR']
      { encoding: 'latin1', method: env['REQUEST_METHOD'], uri: latin1(uri), peer:, headers: }
    end

    def latin1(text) = text.to_s.encode(Encoding::UTF_8, Encoding::ISO_8859_1)
  end
end
