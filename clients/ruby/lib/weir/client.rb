# frozen_string_literal: true

require_relative 'decision'
require_relative 'transport'

module Weir
  # The token or the URL is wrong, so that no check can succeed.
  class ConfigurationError < StandardError; end

  # A client of one Weir server. Threads and forked workers may share it.
  class Client
    LOG_EVERY_SECONDS = 10
    OUTAGE_STATUS = { 'allow' => 200, 'deny' => 503 }.freeze
    private_constant :LOG_EVERY_SECONDS, :OUTAGE_STATUS

    # +timeout+ bounds a whole call, in seconds. +on_error+ is the verdict when the server gives none.
    # +tls+ holds settings of Net::HTTP, such as +ca_file+.
    def initialize(url: 'http://127.0.0.1:8080', token: nil, timeout: 0.25, on_error: :allow, tls: {}, logger: nil)
      raise ArgumentError, 'timeout must be a positive number' unless timeout.is_a?(Numeric) && timeout.positive?

      @outage_status = OUTAGE_STATUS.fetch(on_error.to_s) { raise ArgumentError, 'on_error must be :allow or :deny' }
      @transport = Transport.new(url, call_headers(token), timeout, tls)
      @logger = logger
      @quiet_until = {}
    end

    # Judges a request, and charges it if it is admitted.
    def check(action: nil, cost: nil, peek: false, **identity)
      reply = call('/v1/check', { action:, cost:, peek: }, **identity)
      parse(reply) || failure(reply.status, reply.body)
    end

    # Has the server compare +authenticated+ with its own view of +request+. It spends nothing.
    def report(**identity)
      reply = call('/v1/identity', {}, **identity)
      failure(reply.status, reply.body) unless reply.status == 204
      nil
    end

    # Closes the idle connections.
    def close = @transport.close

    private

    def call_headers(token)
      token = token.to_s.b.delete_prefix("\uFEFF".b).strip
      raise ArgumentError, 'token must be one line of ASCII' if token.match?(/[^ -~]/)

      headers = { 'content-type' => 'application/json', 'accept-encoding' => 'identity' }
      token.empty? ? headers : headers.merge('authorization' => "Bearer #{token}")
    end

    def call(path, fields, attributes: nil, authenticated: nil, request: nil)
      identity = { attributes: texts(attributes), authenticated: texts(authenticated), request: }
      @transport.post(path, JSON.generate(fields.merge(identity)))
    rescue JSON::GeneratorError, EncodingError => e
      Transport::Reply.new(400, e.message)
    end

    # Rack's strings are binary, though they hold UTF-8.
    def texts(attributes)
      attributes&.to_h do |name, value|
        text = value.to_s
        [name.to_s, text.encoding == Encoding::BINARY ? text.dup.force_encoding(Encoding::UTF_8) : text]
      end
    end

    def parse(reply)
      return unless reply.headers

      fields = JSON.parse(reply.body, symbolize_names: true)
      Decision.new(reply.status, fields, reply.headers) if fields in { allowed: true | false }
    rescue JSON::ParserError
      nil
    end

    def failure(status, body)
      cause = "#{status.zero? ? 'failed' : status} #{body[0, 300].inspect}"
      case status
      in 300..399 | 401 | 403..405 then raise ConfigurationError, "weir: check the token and the URL: #{cause}"
      # What a client can provoke must never earn it the outage's verdict.
      in 400..407 | 409..428 | 430..499 then fields = { allowed: false, reason: 'invalid' }
      else
        status = @outage_status
        fields = { allowed: status == 200, reason: 'unavailable', degraded: true }
      end
      log(fields[:reason], cause)
      Decision.new(status, fields)
    end

    def log(reason, cause)
      now = Process.clock_gettime(Process::CLOCK_MONOTONIC)
      return if now < @quiet_until.fetch(reason, now)

      @quiet_until[reason] = now + LOG_EVERY_SECONDS
      message = "weir: #{reason}: #{cause}"
      @logger ? @logger.error(message) : $stderr.write("#{message}\n")
    end
  end
end
