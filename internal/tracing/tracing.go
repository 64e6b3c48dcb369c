// Package tracing exports a server's spans as the standard OTEL_* variables say,
// and joins them to the traces of its callers.
package tracing

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/metadata"

	"github.com/weir/weir"
	"github.com/weir/weir/weirotel"
)

// Tracing is a server's exporter. A nil one does nothing, and adds nothing to a request's path.
type Tracing struct{ provider *sdk.TracerProvider }

// Open returns nil unless the environment asks for traces over OTLP.
func Open(ctx context.Context, version string, log *slog.Logger) (*Tracing, error) {
	word := func(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }
	kind := word("OTEL_TRACES_EXPORTER")
	if word("OTEL_SDK_DISABLED") == "true" || kind == "none" || kind+word("OTEL_EXPORTER_OTLP_ENDPOINT")+word("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") == "" {
		return nil, nil
	}
	var exporter sdk.SpanExporter
	var err error
	switch protocol := cmp.Or(word("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"), word("OTEL_EXPORTER_OTLP_PROTOCOL"), "http/protobuf"); {
	case kind != "" && kind != "otlp" || protocol != "grpc" && protocol != "http/protobuf":
		// Such variables are often set for a whole cluster, so they must not stop a limiter.
		log.Warn("traces are off: only the exporter otlp is spoken, over grpc or http/protobuf", "exporter", kind, "protocol", protocol)
		return nil, nil
	case protocol == "grpc":
		exporter, err = otlptracegrpc.New(ctx)
	default:
		exporter, err = otlptracehttp.New(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot export traces: %w", err)
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("tracing failed", "error", err) }))
	service, err := resource.New(ctx, resource.WithTelemetrySDK(),
		resource.WithAttributes(attribute.String("service.name", "weir"), attribute.String("service.version", version)), resource.WithFromEnv())
	if err != nil {
		otel.Handle(err) // What could be read is used.
	}
	return &Tracing{sdk.NewTracerProvider(sdk.WithBatcher(exporter), sdk.WithResource(service))}, nil
}

// Trace returns a weir.Options.Trace that also finds its parent in a gRPC call's metadata.
func (t *Tracing) Trace() func(context.Context) func(*weir.Decision, error) {
	if t == nil {
		return nil
	}
	start := weirotel.Trace(t.provider)
	return func(ctx context.Context) func(*weir.Decision, error) {
		if parent := metadata.ValueFromIncomingContext(ctx, "traceparent"); len(parent) > 0 {
			state := strings.Join(metadata.ValueFromIncomingContext(ctx, "tracestate"), ",")
			ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": parent[0], "tracestate": state})
		}
		return start(ctx)
	}
}

// Join puts the caller's trace in the context of each request.
func (t *Tracing) Join(next http.Handler) http.Handler {
	if t == nil {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r.WithContext(propagation.TraceContext{}.Extract(r.Context(), propagation.HeaderCarrier(r.Header))))
	})
}

// Detach returns a context that never ends, and keeps the trace of ctx. Without one it allocates nothing.
func Detach(ctx context.Context) context.Context {
	if trace.SpanContextFromContext(ctx).IsValid() {
		return context.WithoutCancel(ctx)
	}
	return context.Background()
}

// Close sends the spans that are waiting, until ctx ends.
func (t *Tracing) Close(ctx context.Context) {
	if t == nil {
		return
	}
	if err := t.provider.Shutdown(ctx); err != nil {
		otel.Handle(err)
	}
}
