attributes:
  user: {}              # given by the caller

exempt:
  - name: health
    when: path == "/health"

rules:
  - name: per_user
    by: [user]          # one tally for each user, or for each ip when there is no user
    limit: 5/1m
