# A login form. Its handler checks the action "login", and answers a wrong password
# with 401 and a right one with 2xx or 3xx.
attributes:
  account: {trim: true, lower: true}   # given by the application, as typed into the form

rules:
  # Five wrong passwords for one account from one address bring a ban on that pair.
  - name: guessing
    action: login
    by: [account, ip]
    limit: 5/10m
    count_on: 401
    clear_on: [2xx, 3xx]
    ban: 1h

  # One address that tries many accounts. No clear_on, or its own account would wipe the count.
  - name: stuffing
    action: login
    by: [ip]
    limit: 30/10m
    count_on: 401
    ban: 1h

  # Many addresses that try one account. No ban, or strangers could lock its owner out for longer.
  - name: botnet
    action: login
    by: [account]
    limit: 50/10m
    count_on: 401
