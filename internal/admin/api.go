package admin

import (
	"context"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir"
	"github.com/weir/weir/quota"
)

const (
	maxBodyBytes   = 256 << 10
	maxReasonBytes = 1000
)

// KeyRequest names one key of a rule. A change needs a Reason.
type KeyRequest struct {
	Rule   string           `json:"rule"`
	Key    []weir.Attribute `json:"key"`
	Reason string           `json:"reason,omitzero"`
}

// KeyState is how a key stands with one limit of a rule, or its ban.
type KeyState struct {
	Rule      string `json:"rule"`
	Key       string `json:"key"`
	Mode      string `json:"mode"`
	Limit     string `json:"limit"`
	Used      int64  `json:"used"`
	Remaining int64  `json:"remaining"`
	ResetMS   int64  `json:"reset_ms"`
	// State is "ok", or the reason why the next request would be over.
	State    string `json:"state"`
	Degraded bool   `json:"degraded"`
}

// ControlRequest asks for a control that lasts For, such as "2h".
type ControlRequest struct {
	Kind    weir.ControlKind `json:"kind"`
	Rule    string           `json:"rule,omitzero"`
	Key     []weir.Attribute `json:"key,omitempty"`
	Limit   string           `json:"limit,omitzero"`
	Entries string           `json:"entries,omitzero"`
	Reason  string           `json:"reason"`
	For     string           `json:"for"`
}

// Removal ends a control early.
type Removal struct {
	ID     string `json:"id"`
	Reason string `json:"reason"`
}

type explainRequest struct {
	Action     string           `json:"action"`
	Attributes []weir.Attribute `json:"attributes"`
}

func (a *Admin) api() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /api/state", get(func(ctx context.Context) (*State, error) { return a.state(ctx), nil }))
	mux.Handle("GET /api/controls", get(func(context.Context) ([]Control, error) { return a.controls(), nil }))
	mux.Handle("GET /api/candidate", get(a.candidate))
	mux.Handle("POST /api/explain", post(func(r *http.Request, q explainRequest) (*weir.Explanation, error) {
		return a.Engine.Explain(r.Context(), weir.Request{Action: q.Action, Attributes: q.Attributes})
	}))
	mux.Handle("POST /api/inspect", post(a.inspect))
	mux.Handle("POST /api/reset", post(a.changeKey("reset", a.Engine.ResetKey)))
	mux.Handle("POST /api/unban", post(a.changeKey("unban", a.Engine.LiftBan)))
	mux.Handle("POST /api/controls", post(a.addControl))
	mux.Handle("POST /api/controls/remove", post(a.removeControl))
	return mux
}

func (a *Admin) inspect(r *http.Request, q KeyRequest) ([]KeyState, error) {
	d, err := a.Engine.Lookup(r.Context(), q.Rule, plainKey(q.Key))
	if err != nil {
		return nil, err
	}
	var states []KeyState
	for i := range d.Rules {
		o := &d.Rules[i]
		s := KeyState{o.Rule.Name, o.Key(), o.Mode.String(), limitText(*o.Quota), o.Used, o.Remaining, o.Reset.Milliseconds(), "ok", o.Degraded}
		if o.Over {
			s.State = o.Reason.String()
		}
		if o.Reason == weir.Banned {
			s.Limit, s.Used = "ban", 0
		}
		states = append(states, s)
	}
	return states, nil
}

// plainKey takes an IPv6 key as it is shown, with the length of its prefix.
func plainKey(key []weir.Attribute) []weir.Attribute {
	for i, a := range key {
		if prefix, err := netip.ParsePrefix(a.Value); err == nil && a.Name == "ip" && prefix.Addr().Is6() {
			key[i].Value = prefix.Addr().String()
		}
	}
	return key
}

func (a *Admin) changeKey(name string, change func(context.Context, string, []weir.Attribute) error) func(*http.Request, KeyRequest) ([]KeyState, error) {
	return func(r *http.Request, q KeyRequest) ([]KeyState, error) {
		if err := checkReason(q.Reason); err != nil {
			return nil, err
		}
		key, err := a.Engine.ShowKey(q.Rule, plainKey(q.Key))
		if err != nil {
			return nil, err
		}
		err = change(context.WithoutCancel(r.Context()), q.Rule, q.Key)
		if a.audit(r, name, q.Reason, err, "rule", q.Rule, "key", key); err != nil {
			return nil, err
		}
		return a.inspect(r, q)
	}
}

func (a *Admin) addControl(r *http.Request, q ControlRequest) (Control, error) {
	life, err := quota.Parse("1/" + q.For)
	if err != nil {
		return Control{}, invalid("a control needs to be told how long it lasts, such as 30m, 2h or 7d, not %.32q", q.For)
	}
	if err := checkReason(q.Reason); err != nil {
		return Control{}, err
	}
	c, err := a.Engine.AddControl(context.WithoutCancel(r.Context()), weir.Control{
		Kind: q.Kind, Rule: q.Rule, Key: plainKey(q.Key), Limit: q.Limit, Entries: q.Entries,
		Reason: q.Reason, Expires: time.Now().Add(life.Period).UTC(),
	})
	a.audit(r, string(q.Kind), q.Reason, err, "id", c.ID, "rule", c.Rule, "expires", c.Expires)
	return a.describe(c), err
}

func (a *Admin) removeControl(r *http.Request, q Removal) ([]Control, error) {
	if err := checkReason(q.Reason); err != nil {
		return nil, err
	}
	err := a.Engine.RemoveControl(context.WithoutCancel(r.Context()), q.ID)
	a.audit(r, "remove", q.Reason, err, "id", q.ID)
	return a.controls(), err
}

func checkReason(reason string) error {
	if strings.TrimSpace(reason) == "" || len(reason) > maxReasonBytes {
		return invalid("a change needs a reason, of at most %d bytes", maxReasonBytes)
	}
	return nil
}

// audit logs a change. One that the store did not confirm may have been made all the same.
func (a *Admin) audit(r *http.Request, change, reason string, err error, fields ...any) {
	fields = slices.Concat([]any{"change", change}, fields, []any{"reason", reason, "from", r.RemoteAddr})
	switch {
	case err == nil:
		a.Logger.Warn("an operator made a change", fields...)
	case !errors.Is(err, weir.ErrInvalid):
		a.Logger.Error("an operator's change was not confirmed", append(fields, "error", err)...)
	}
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", weir.ErrInvalid, fmt.Sprintf(format, args...))
}

func get[R any](answer func(context.Context) (R, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		result, err := answer(r.Context())
		finish(w, result, err)
	}
}

func post[Q, R any](answer func(*http.Request, Q) (R, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		// No browser sends this type to another site without asking it first.
		if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
			fail(w, http.StatusUnsupportedMediaType, "send the header Content-Type: application/json")
			return
		}
		var q Q
		if err := json.UnmarshalRead(http.MaxBytesReader(w, r.Body, maxBodyBytes), &q, json.RejectUnknownMembers(true)); err != nil {
			fail(w, http.StatusBadRequest, explainBody(err))
			return
		}
		result, err := answer(r, q)
		finish(w, result, err)
	}
}

// explainBody speaks of the JSON, where the library speaks of Go's types.
func explainBody(err error) string {
	wrong, ok := errors.AsType[*json.SemanticError](err)
	switch {
	case !ok:
		return "the body cannot be read as JSON: " + err.Error()
	case errors.Is(err, json.ErrUnknownName):
		return fmt.Sprintf("unknown field %.100q", wrong.JSONPointer.LastToken())
	case wrong.GoType == reflect.TypeFor[[]weir.Attribute]():
		return fmt.Sprintf(`%q must be a list, such as [{"name": "user", "value": "ann"}]`, wrong.JSONPointer.LastToken())
	case wrong.JSONPointer == "":
		return "the body must be a JSON object"
	}
	return fmt.Sprintf("%.100q has the wrong type", wrong.JSONPointer.LastToken())
}

func finish(w http.ResponseWriter, result any, err error) {
	switch {
	case errors.Is(err, weir.ErrInvalid):
		fail(w, http.StatusBadRequest, strings.TrimPrefix(err.Error(), weir.ErrInvalid.Error()+": "))
	case err != nil:
		fail(w, http.StatusServiceUnavailable, "the store did not confirm the change: "+err.Error())
	default:
		reply(w, http.StatusOK, result)
	}
}

func fail(w http.ResponseWriter, status int, message string) {
	reply(w, status, map[string]string{"error": message})
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.MarshalWrite(w, body, jsontext.AllowInvalidUTF8(true)) // The caller has gone.
}
