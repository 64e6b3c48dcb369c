# frozen_string_literal: true

require 'io/wait'
require 'net/http'
require 'timeout'

module Weir
  # Posts over kept-alive connections, each body at most once.
  class Transport
    # A call that got no reply has status 0.
    Reply = Struct.new(:status, :body, :headers) do
      def cause = "#{status.zero? ? 'failed' : status} #{body[0, 300].inspect}"
    end

    MAX_BODY_BYTES = 1 << 20
    # Well below the server's idle timeout, so that its close cannot cross a call.
    IDLE_SECONDS = 5

    # Net::HTTP's own test for a stale connection raises if it was reset, or if TLS ended abruptly.
    class Connection < Net::HTTP
      def stale? = @socket.closed? || !@socket.io.to_io.wait_readable(0).nil?
    end

    def initialize(url, headers, timeout, tls)
      @url = URI(url)
      raise ArgumentError, 'url must start with http:// or https://' unless @url.is_a?(URI::HTTP) && @url.hostname

      @headers = headers
      @timeout = timeout
      own = { use_ssl: @url.scheme == 'https', max_retries: 0, keep_alive_timeout: IDLE_SECONDS, read_timeout: nil }
      @settings = { **tls, **own }
      @lock = Mutex.new
      connection # A wrong TLS setting must raise now, and not pass for an outage.
    end

    def post(path, body, wait = 0)
      # The server hangs up on such a body, which would pass for an outage.
      return Reply.new(413, 'the call is too large') if body.bytesize > MAX_BODY_BYTES

      http = take || connection
      response = Timeout.timeout(@timeout + wait) { exchange(http, path, body) }
      idle { |connections| connections.push(http) }
      Reply.new(response.code.to_i, response.body.to_s, response.each_header.to_h)
    rescue Timeout::Error, IOError, SystemCallError, SocketError, Net::HTTPBadResponse, Net::HTTPHeaderSyntaxError,
           OpenSSL::SSL::SSLError => e
      Reply.new(0, e.inspect)
    ensure
      discard(http) unless response
    end

    def close = idle { |connections| connections.slice!(0..) }.each { |http| discard(http) }

    private

    def exchange(http, path, body)
      http.start unless http.started?
      http.post(@url.path.chomp('/') + path, body, @headers)
    end

    def connection
      no_proxy = nil
      Connection.new(@url.hostname, @url.port, no_proxy).tap do |http|
        @settings.each { |name, value| http.public_send("#{name}=", value) }
      end
    end

    def take
      while (http = idle(&:pop))
        return http unless http.stale?

        discard(http)
      end
    end

    def discard(http)
      http.finish if http&.started?
    end

    # A forked child forgets its parent's connections. Closing them would end their TLS sessions.
    def idle
      @lock.synchronize do
        @idle = [] unless @pid == Process.pid
        @pid = Process.pid
        yield @idle
      end
    end
  end
  private_constant :Transport
end
