# frozen_string_literal: true

require 'json'
require_relative '../../../clients/ruby/lib/weir'

client = Weir::Client.new(url: ARGV.fetch(0), timeout: 60)
$stdout.sync = true
$stdin.each_line do |line|
  admitted = JSON.parse(line).count do |attributes|
    decision = client.check(attributes:)
    abort 'the server gave no verdict' if decision.degraded?
    client.finish(decision.ticket, status: 200, cost: { tokens: 812 }) if decision.ticket
    decision.allowed?
  end
  puts admitted
end
