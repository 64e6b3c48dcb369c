package weirotel_test

import (
	"context"
	"fmt"

	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/weirotel"
)

func ExampleTrace() {
	spans := tracetest.NewSpanRecorder()
	provider := sdk.NewTracerProvider(sdk.WithSpanProcessor(spans))

	p, _ := policy.Parse("weir.yaml", []byte("rules: [{name: closed, limit: 0}]"))
	engine := weir.New(p, weir.Options{Trace: weirotel.Trace(provider)})
	_, _ = engine.Check(context.Background(), weir.Request{})

	span := spans.Ended()[0]
	fmt.Println(span.Name(), span.Attributes()[0].Key, span.Attributes()[0].Value.AsBool())
	// Output: weir.decide weir.allowed false
}
