module github.com/weir/weir/bench

go 1.26.0

require github.com/weir/weir v0.0.0

require (
	github.com/sethvargo/go-limiter v1.2.0 // indirect
	golang.org/x/time v0.16.0 // indirect
)

replace github.com/weir/weir => ../
