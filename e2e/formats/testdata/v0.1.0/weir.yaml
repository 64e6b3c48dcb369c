ticket_lifetime: 1h
attributes: {user: {}, project: {}}
rules:
  - {name: fixed, action: fixed, by: [user], limit: 5/1h, algorithm: fixed_window}
  - {name: bucket, action: bucket, by: [user], limit: 6/1h, burst: 6}
  - {name: sliding, action: sliding, by: [user], limit: 10/1h, algorithm: sliding_window}
  - {name: log, action: log, by: [user], limit: 3/1h, algorithm: sliding_log}
  - {name: login, action: login, by: [user], limit: 1/1m, ban: 1h}
  - {name: export, action: export, by: [user], concurrency: 1, lease: 1h}
  - {name: projects, action: projects, by: [user], distinct: project, limit: 2/1h}
  - {name: tokens, action: tokens, by: [user], unit: tokens, limit: 1000/1h}
  - {name: raised, action: raised, by: [user], limit: 1/1h}
