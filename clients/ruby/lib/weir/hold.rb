# frozen_string_literal: true

module Weir
  # Renews the tickets of one request or job while it runs, and finishes them together.
  class Hold
    # A ticket with no lease is renewed every minute.
    NO_LEASE_MS = 180_000
    private_constant :NO_LEASE_MS

    def initialize(client, *decisions)
      @client = client
      @tickets = []
      @costs = {}
      @lock = Mutex.new
      @ending = ConditionVariable.new
      @lost = false
      decisions.each { |decision| keep(decision) }
    end

    # A slot may have gone to somebody else, so the work should stop.
    def lost? = @lost
    # There is a ticket to finish.
    def holding? = !@tickets.empty?

    # Says what the work really cost in a unit.
    def set_cost(unit, amount)
      @costs[unit.to_s] = amount
    end

    # Gives count_on and clear_on a status in place of the response's.
    attr_writer :status

    # Adds a decision's ticket, if it has one. After +finish+, it is finished at once.
    def keep(decision)
      return unless decision.ticket

      @lock.synchronize { @tickets << decision.ticket }
      @result ? finish : Thread.new { renew(decision, (decision.lease_ms || NO_LEASE_MS) / 1000.0) }
      nil
    end

    # Finishes the tickets, once.
    def finish(status: nil, aborted: false)
      tickets = @lock.synchronize do
        @result ||= { status: @status || status, aborted: }
        @ending.broadcast
        @tickets.slice!(0..)
      end
      # A wrong cost or status must not keep the slot.
      tickets.each { |ticket| @client.finish(ticket) if @client.finish(ticket, **@result, cost: @costs) == :invalid }
      nil
    end

    # A ticket is for its holder's eyes only.
    def inspect = "#<#{self.class}>"

    private

    def renew(decision, lease)
      expires = now + lease
      pause = lease / 3
      while running_after?(pause)
        began = now
        answer = @client.renew(decision.ticket)
        expires = began + lease if answer == :done
        pause = lease / (answer == :done ? 3 : 10)
        next if answer == :done || (answer == :unavailable && expires - now > pause + (2 * (now - began)))

        return lose(decision)
      end
    end

    def lose(decision)
      @lost = true if !@result && decision.rules.any? { |o| o[:concurrent] && o[:mode] == 'enforce' }
    end

    def running_after?(seconds)
      @lock.synchronize do
        @ending.wait(@lock, seconds) unless @result
        !@result
      end
    end

    def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)
  end
end
