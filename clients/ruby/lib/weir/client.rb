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
    ANSWERS = { 204 => :done, 409 => :gone, 410 => :gone, 400 => :invalid, 413 => :invalid }.freeze
    WAITS = (0..86_400)
    private_constant :LOG_EVERY_SECONDS, :OUTAGE_STATUS, :ANSWERS, :WAITS

    # +timeout+ bounds a whole call, in seconds. +on_error+ is the verdict when the server gives none.
    # +tls+ holds settings of Net::HTTP, such as +ca_file+.
    def initialize(url: 'http://127.0.0.1:8080', token: nil, timeout: 0.25, on_error: :allow, tls: {}, logger: nil)
      raise ArgumentError, 'timeout must be a positive number' unless timeout.is_a?(Numeric) && timeout.positive?

      @outage_status = OUTAGE_STATUS.fetch(on_error.to_s) { raise ArgumentError, 'on_error must be :allow or :deny' }
      @transport = Transport.new(url, call_headers(token), timeout, tls)
      @logger = logger
      @quiet_until = {}
    end

    # Judges a request, and charges it if it is admitted. A ticket in the decision has to be finished.
    # +wait+ is how long to stand in line for a slot, in seconds.
    def check(action: nil, cost: nil, peek: false, wait: 0, holder: nil, finish: nil, **identity)
      raise ArgumentError, "wait must be from 0 to #{WAITS.end} seconds" unless WAITS.cover?(wait)

      fields = { action:, cost:, peek:, wait_ms: (wait * 1000).ceil, holder:, finish:, **identify(**identity) }
      reply = call('/v1/check', fields, wait)
      verdict = parse(reply)
      @bypass = verdict.strip if verdict
      # A job that waits has a hard cap, so silence never admits it.
      verdict || failure(reply, wait.zero? ? @outage_status : 503, fields.dig(:request, :headers))
    end

    # Settles a ticket, once. The answer is :done, :invalid, :unavailable, or :gone for a ticket
    # that is unknown, has expired, is settled or has lost its slot.
    def finish(ticket, status: nil, cost: nil, aborted: false)
      answer(call('/v1/finish', { ticket:, status:, cost:, aborted: }))
    end

    # Extends a ticket and its leases, and answers as +finish+ does.
    def renew(ticket) = answer(call('/v1/renew', { ticket: }))

    # Has the server compare +authenticated+ with its own view of +request+. It spends nothing.
    def report(**identity)
      reply = call('/v1/identity', identify(**identity))
      failure(reply, @outage_status) unless reply.status == 204
      nil
    end

    # What to strip from a request that has these headers and gets no verdict: those
    # that the last verdict named. Before the first, names are all there is to go by.
    def bypass_headers(names) = @bypass || names.map(&:to_s).grep(/bypass/i)

    # Closes the idle connections.
    def close = @transport.close

    private

    def call_headers(token)
      token = token.to_s.b.delete_prefix("\uFEFF".b).strip
      raise ArgumentError, 'token must be one line of ASCII' if token.match?(/[^ -~]/)

      headers = { 'content-type' => 'application/json', 'accept-encoding' => 'identity' }
      token.empty? ? headers : headers.merge('authorization' => "Bearer #{token}")
    end

    def identify(attributes: nil, authenticated: nil, request: nil)
      { attributes: texts(attributes), authenticated: texts(authenticated), request: }
    end

    def call(path, fields, wait = 0)
      @transport.post(path, JSON.generate(fields), wait)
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

    def answer(reply)
      ANSWERS.fetch(reply.status, :unavailable).tap { |name| log(name.to_s, reply) unless name in :done | :gone }
    end

    def failure(reply, outage_status, headers = nil)
      case status = reply.status
      in 300..399 | 401 | 403..405 then raise ConfigurationError, "weir: check the token and the URL: #{reply.cause}"
      # What a client can provoke must never earn it the outage's verdict.
      in 400..407 | 409..428 | 430..499 then fields = { allowed: false, reason: 'invalid' }
      else
        status = outage_status
        fields = { allowed: status == 200, reason: 'unavailable', degraded: true }
      end
      log(fields[:reason], reply)
      Decision.new(status, fields.merge(strip: bypass_headers(headers.to_h.keys)))
    end

    def log(reason, reply)
      now = Process.clock_gettime(Process::CLOCK_MONOTONIC)
      return if now < @quiet_until.fetch(reason, now)

      @quiet_until[reason] = now + LOG_EVERY_SECONDS
      message = "weir: #{reason}: #{reply.cause}"
      @logger ? @logger.error(message) : $stderr.write("#{message}\n")
    end
  end
end
