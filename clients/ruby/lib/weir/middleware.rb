# frozen_string_literal: true

module Weir
  # One request's decision, and further calls under its identity: env['weir.gate'].
  class Gate
    attr_reader :decision

    def initialize(decision, client, identity)
      @decision = decision
      @client = client
      @identity = identity
    end

    # Judges a named action, by the rules that list it.
    def check(action, attributes: {}, cost: nil, peek: false)
      attributes = @identity[:attributes].to_h.merge(attributes)
      @client.check(**@identity.merge(attributes:), action:, cost:, peek:)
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
      decision = admit(env)
      status, headers, body = decision.allowed? ? @app.call(env) : refusal(env, decision)
      # The response's own headers win, as they may be those of a named action.
      [status, headers.merge(decision.headers.except(*headers.keys.map(&:downcase))), body]
    end

    private

    def admit(env)
      identity = { request: describe(env), attributes: @attributes&.call(env), authenticated: @authenticate&.call(env) }
      decision = @client.check(**identity)
      decision.strip.each { |name| env.delete("HTTP_#{name.upcase.tr('-', '_')}") }
      env['weir.gate'] = Gate.new(decision, @client, identity)
      decision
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
