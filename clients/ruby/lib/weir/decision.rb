# frozen_string_literal: true

require 'json'

module Weir
  # A verdict, and its form as an HTTP response.
  class Decision
    TYPES = 'https://iana.org/assignments/http-problem-types#'
    QUOTA = { type: "#{TYPES}quota-exceeded", title: 'Quota Exceeded' }.freeze
    CAPACITY = { type: "#{TYPES}temporary-reduced-capacity", title: 'Temporary Reduced Capacity' }.freeze
    ABNORMAL = { type: "#{TYPES}abnormal-usage-detected", title: 'Abnormal Usage Detected' }.freeze
    PROBLEMS = {
      'blocked' => ABNORMAL,
      'banned' => ABNORMAL,
      'duplicate' => { type: 'about:blank', title: 'Conflict' },
      'store_error' => CAPACITY,
      'unavailable' => CAPACITY,
      'invalid' => { type: 'about:blank', title: 'Invalid Request' }
    }.freeze
    private_constant :TYPES, :QUOTA, :CAPACITY, :ABNORMAL, :PROBLEMS

    # The status to refuse with, or 200; and the headers for the response, named in lower case.
    attr_reader :status, :headers

    def initialize(status, fields, headers = {})
      @status = status
      @fields = fields
      @headers = headers.select { |name, _| name.start_with?('ratelimit', 'x-ratelimit', 'retry-after') }
    end

    def allowed? = @fields[:allowed]
    # The verdict does not rest on the true tally.
    def degraded? = @fields.fetch(:degraded, false)
    # The server's reason, or "invalid" or "unavailable".
    def reason = @fields[:reason]
    def rule = @fields[:rule]
    def retry_after_ms = @fields[:retry_after_ms]
    # How long to hold an admitted request, which is past a soft limit.
    def delay_ms = @fields.fetch(:delay_ms, 0)
    # Stands for what the request holds, until it is finished.
    def ticket = @fields[:ticket]
    # How long its slots last unless they are renewed.
    def lease_ms = @fields[:lease_ms]
    # Each limit's part, as the server wrote it.
    def rules = @fields.fetch(:rules, [])
    # The request headers that the application must not see.
    def strip = @fields.fetch(:strip, [])

    # A Rack response with an RFC 9457 problem.
    def refusal
      over = rules.select { |o| o[:over] && o[:mode] == 'enforce' }.map { |o| o[:name] }
      body = JSON.generate(PROBLEMS.fetch(reason, QUOTA).merge(status:, 'violated-policies': [*rule] | over))
      content = { 'content-type' => 'application/problem+json', 'content-length' => body.bytesize.to_s }
      [status, headers.merge(content), [body]]
    end
  end
end
