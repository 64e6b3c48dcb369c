# frozen_string_literal: true

require_relative 'weir/client'
require_relative 'weir/middleware'
