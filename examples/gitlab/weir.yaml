# GitLab's request throttles, with their default limits, all switched on.
#
# A specialised throttle `replaces` the general one only while it enforces. Put it
# in `mode: shadow` or `mode: off`, and the general one counts its traffic again.
#
# List your load balancers in `trusted_proxies`. To let them mark exempt traffic, add
# to `exempt`: {name: bypass, header: X-Bypass, secret_env: BYPASS_SECRET}
#
# `weir check` warns of three habits kept from GitLab: an allowlist with no end, no rule
# for every request, and two values that the client chooses.

headers: gitlab
case_sensitive_paths: true   # as in Rails: /UsersGuide is a group, and no protected path

attributes:
  # The application gives these, once it has authenticated the request.
  requester: {}   # "user:ID" or "deploy_token:ID"; empty after a bad token
  runner: {}      # a runner's ID, if a runner or job token verified
  csrf: {}        # not empty if X-CSRF-Token is valid for the session
  # These come from the client.
  aid: {query: aid}
  with_projects: {query: with_projects, lower: true}

lists:
  allowlist: []   # requesters that are not counted, such as "user:1"
  protected_posts:
    - /users      # and so /users/password, /users/sign_in and /users/confirmation
    - /api/v3/session
    - /api/v4/session
    - /unsubscribes/
    - /import/github/personal_access_token
    - /admin/session
  protected_gets: []

facts:
  # Who asks. A runner with no requester is neither, and no throttle counts it.
  signed_in: requester != ""
  anonymous: '!signed_in && runner == ""'
  frontend: csrf != ""

  # What for.
  api: path.startsWith("/api/") || path.contains("/oauth/")
  health: path.startsWithAny(["/-/health", "/-/liveness", "/-/readiness", "/-/metrics"])
  collector: path.startsWith("/-/collector/i")
  web: '!api && !health && !collector'
  skipped: health || path.glob("/api/v*/{internal,container_registry_event}/**")
  runner_job: runner != "" && path.glob("/api/v*/jobs/**")
  packages: path.glob("/api/v*/{projects/*,groups/*/-}/packages/**")
  files: path.glob("/api/v*/projects/*/repository/files/**")
  deprecated: path.glob("/api/v*/groups/*") && !(with_projects in ["false", "f", "no", "n", "off", "0"])
  git: path.contains(".git/") && path.glob("/**/*.git/{info/refs,git-upload-pack,git-receive-pack}") || lfs
  lfs: path.contains(".git/") && path.glob("/**/*.git/{info/lfs,gitlab-lfs}/**")
  protected_post: method == "POST" && path.startsWithAny(protected_posts)
  protected_get: method == "GET" && path.startsWithAny(protected_gets)

exempt:
  - name: user_allowlist
    when: requester in allowlist

rules:
  # The general throttles. Pages and the API calls that they make share one tally.
  - name: unauthenticated_web
    when: anonymous && (web || frontend) && !skipped
    by: [ip]
    limit: 3600/1h
    align: clock

  - name: authenticated_web
    when: signed_in && (web || frontend)
    by: [requester]
    limit: 7200/1h
    align: clock

  - name: unauthenticated_api
    when: anonymous && api && !frontend && !skipped
    by: [ip]
    limit: 3600/1h
    align: clock

  - name: authenticated_api
    when: signed_in && api && !frontend && !runner_job
    by: [requester]
    limit: 7200/1h
    align: clock

  # Specialised API throttles.
  - name: unauthenticated_packages_api
    when: anonymous && packages
    replaces: [unauthenticated_api]
    by: [ip]
    limit: 800/15s
    align: clock

  - name: authenticated_packages_api
    when: signed_in && packages
    replaces: [authenticated_api]
    by: [requester]
    limit: 1000/15s
    align: clock

  - name: unauthenticated_files_api
    when: anonymous && files
    replaces: [unauthenticated_api]
    by: [ip]
    limit: 125/15s
    align: clock

  - name: authenticated_files_api
    when: signed_in && files
    replaces: [authenticated_api]
    by: [requester]
    limit: 500/15s
    align: clock

  - name: unauthenticated_deprecated_api
    when: anonymous && deprecated
    replaces: [unauthenticated_api]
    by: [ip]
    limit: 1800/1h
    align: clock

  - name: authenticated_deprecated_api
    when: signed_in && deprecated
    replaces: [authenticated_api]
    by: [requester]
    limit: 3600/1h
    align: clock

  # Specialised web throttles. In GitLab, Git traffic is unlimited while its throttle is off.
  - name: unauthenticated_git_http
    when: anonymous && git
    replaces: [unauthenticated_web]
    by: [ip]
    limit: 3600/1h
    align: clock

  - name: authenticated_git_http
    when: signed_in && git && !lfs
    replaces: [authenticated_web]
    by: [requester]
    limit: 3600/1h   # this example's own number
    align: clock

  - name: authenticated_git_lfs
    when: signed_in && lfs
    replaces: [authenticated_web]
    by: [requester]
    limit: 1000/1m
    align: clock

  # These count in addition to the throttles above.
  - name: product_analytics_collector
    when: collector
    by: [aid]
    limit: 100/1m
    align: clock

  - name: authenticated_mcp
    when: signed_in && path.glob("/api/v*/mcp")
    by: [requester]
    limit: 600/1m
    align: clock

  - &protected
    name: unauthenticated_protected_paths
    when: anonymous && protected_post && !skipped
    by: [ip]
    limit: 10/1m
    align: clock
  - {<<: *protected, name: authenticated_protected_paths_api, when: signed_in && protected_post && api, by: [requester]}
  - {<<: *protected, name: authenticated_protected_paths_web, when: signed_in && protected_post && web, by: [requester]}
  - {<<: *protected, name: unauthenticated_get_protected_paths, when: anonymous && protected_get && !skipped}
  - {<<: *protected, name: authenticated_get_protected_paths_api, when: signed_in && protected_get && api, by: [requester]}
  - {<<: *protected, name: authenticated_get_protected_paths_web, when: signed_in && protected_get && web, by: [requester]}
