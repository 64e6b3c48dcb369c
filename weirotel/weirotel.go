// Package weirotel gives each decision of an engine an OpenTelemetry span. Only
// programs that import it link OpenTelemetry.
package weirotel

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/weir/weir"
)

// Trace returns a weir.Options.Trace that starts a span named weir.decide under the
// one in the request's context. A refusal is not an error, and no span names a key.
func Trace(provider trace.TracerProvider) func(context.Context) func(*weir.Decision, error) {
	tracer := provider.Tracer("github.com/weir/weir")
	return func(ctx context.Context) func(*weir.Decision, error) {
		_, span := tracer.Start(ctx, "weir.decide")
		return func(d *weir.Decision, err error) {
			defer span.End()
			switch {
			case !span.IsRecording():
			case err != nil: // Its text may quote the request.
				span.SetStatus(codes.Error, "the request was not judged")
			default:
				span.SetAttributes(
					attribute.Bool("weir.allowed", d.Allowed), attribute.String("weir.reason", d.Reason.String()),
					attribute.String("weir.rule", d.Rule), attribute.Bool("weir.degraded", d.Degraded),
					attribute.String("weir.summary", d.Summary()))
			}
		}
	}
}
