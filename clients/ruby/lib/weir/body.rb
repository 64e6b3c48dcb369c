# frozen_string_literal: true

module Weir
  # A Rack body that is in all things another, and runs a block once that is closed.
  class Body
    def initialize(body, &closed)
      @body = body
      @closed = closed
    end

    def close
      closed = @closed or return
      @closed = nil
      begin
        @body.close if @body.respond_to?(:close)
      ensure
        closed.call
      end
    end

    def respond_to_missing?(name, all = false) = name != :to_str && @body.respond_to?(name, all)

    # Whoever takes a body's to_ary need not close it.
    def method_missing(name, *args, &)
      name == :to_str ? super : @body.__send__(name, *args, &)
    ensure
      close if name == :to_ary
    end
  end
  private_constant :Body
end
