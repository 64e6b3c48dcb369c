# The rules of rack_attack.rb. No request meets two, so both limiters refuse the same number.
attributes:
  user: {}

exempt:
  - {name: health, when: path == "/health"}

rules:
  - {name: anonymous, when: user == "", by: ip, limit: 60/1m, align: clock}
  - {name: api, when: user != "" && path.startsWith("/api/"), by: user, limit: 120/1m, align: clock}
  - {name: web, when: user != "" && !path.startsWith("/api/"), by: user, limit: 100/1m, align: clock}
