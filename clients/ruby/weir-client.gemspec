# frozen_string_literal: true

Gem::Specification.new do |spec|
  spec.name = 'weir-client'
  spec.version = '0.1.0'
  spec.summary = 'Rack middleware and a client for a Weir server'
  spec.authors = ['The Weir project']
  spec.license = 'Apache-2.0'
  spec.required_ruby_version = '>= 3.1'
  spec.files = Dir['lib/**/*.rb', 'sig/**/*.rbs', base: __dir__]
  spec.metadata = { 'allowed_push_host' => 'none', 'rubygems_mfa_required' => 'true' }
end
