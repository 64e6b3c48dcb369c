#!/bin/sh
# Writes a table of made-up API keys, 50,000 unless told, as a billing database would export it.
awk -v count="${1:-50000}" 'BEGIN {
	plan[1] = "free,20,10000,2,1000000"
	plan[2] = "team,600,200000,20,100000000"
	plan[0] = "enterprise,6000,2000000,200,10000000000"
	print "api_key,plan,requests_per_minute,tokens_per_minute,in_flight,microdollars_per_month"
	for (i = 1; i <= count; i++) print "demo-" i "," plan[i % 3]
}'
