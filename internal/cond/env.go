// Package cond compiles, evaluates and indexes a policy's CEL conditions.
//
// cel-go parses and type-checks every condition. The common subset (logic, facts, and tests of an
// attribute against constants) then becomes Go closures that do not allocate. Any other subexpression
// runs in cel-go's interpreter, on the same facts and the same prepared sets.
//
// An [Index] picks the conditions that may hold for a request without visiting the others.
package cond

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/ext"
)

// Declarations are the names that conditions may use.
// The caller reports a name that is reserved or repeated; here its first meaning stands.
type Declarations struct {
	Attributes []string            // string variables; the position is the slot
	IP         int                 // slot of the attribute `ip`
	Path       string              // name of the attribute that has lost its trailing slash, if any
	AnyCase    bool                // the path may be read in any letter case: see Frame.IgnoreCase
	Lists      map[string][]string // list(string) constants
	Facts      map[string]string   // named conditions, which may use one another in any order
	// Spellings has, by slot, how a constant is spelled to be tested against a normalised attribute.
	Spellings map[int]Spelling
}

// Spelling respells a constant: one that stands for a whole value, or the literal text in any other.
type Spelling struct {
	Whole, Part func(string) string
}

// Error is a fault in a condition's source.
type Error struct {
	Offset  int    // in runes from the start of the source
	Message string // includes the fix
	// InList is set if the fault is in a named list.
	InList *ListError
}

// Env compiles conditions over one set of declarations. It is safe for concurrent use.
type Env struct {
	cel       *cel.Env
	names     []string // everything declared
	slots     map[string]int
	width     int // number of slots
	ip        int
	path      string
	pathSlot  int
	lists     map[string]*list
	facts     map[string]*fact
	spellings map[int]Spelling

	mu   sync.Mutex // held while compiling; guards used and the lists' prepared tests
	used map[string]bool
	// spelled holds the lengths of the literal beginnings of tests of the path.
	spelled radix[int]
	// caseTests holds the tests of the path by their text. It is nil if letter case always counts.
	caseTests map[string]*caseTest
	// anyCase indexes those, and capitals the ones whose constants have some.
	anyCase, capitals *caseIndex
}

// fact is a named condition. Its expr is nil until it is compiled.
type fact struct {
	name, source string
	slot         int // in Frame.facts
	expr         *Expr
	errs         []Error
}

var reserved = strings.Fields(`as break const continue else false for function if import in let loop namespace null
	package return true var void while bool bytes double dyn int list map null_type optional_type string type uint`)

// Reserved reports whether name is a CEL keyword or type name, which cannot name an attribute, list or fact.
func Reserved(name string) bool { return slices.Contains(reserved, name) }

// language is CEL with Weir's helpers and limits, and no variables.
var language = sync.OnceValue(func() *cel.Env {
	return must(cel.NewEnv(append(helperDeclarations(),
		ext.Strings(),
		cel.EnableMacroCallTracking(),
		cel.ParserRecursionLimit(maxNesting),
		cel.ASTValidators(cel.ValidateDurationLiterals(), cel.ValidateTimestampLiterals(), cel.ValidateHomogeneousAggregateLiterals()),
	)...))
})

// must is for options that no policy can make invalid.
func must(env *cel.Env, err error) *cel.Env {
	if err != nil {
		panic(err)
	}
	return env
}

// NewEnv compiles the facts and returns their errors by name. The Env is usable even then:
// a broken fact causes no further compile errors, and fails when evaluated.
func NewEnv(d Declarations) (*Env, map[string][]Error) {
	e := &Env{
		width: len(d.Attributes), ip: d.IP, path: d.Path, spellings: d.Spellings,
		slots: map[string]int{}, lists: map[string]*list{}, facts: map[string]*fact{}, used: map[string]bool{},
	}
	if d.AnyCase {
		e.caseTests = map[string]*caseTest{}
	}
	var variables []cel.EnvOption
	declare := func(name string, t *cel.Type) bool {
		if Reserved(name) || e.declares(name) {
			return false
		}
		e.names = append(e.names, name)
		variables = append(variables, cel.Variable(name, t))
		return true
	}
	for slot, name := range d.Attributes {
		if declare(name, cel.StringType) {
			e.slots[name] = slot
		}
	}
	e.pathSlot = e.slots[d.Path]
	for name, values := range d.Lists {
		if declare(name, cel.ListType(cel.StringType)) {
			e.lists[name] = newList(name, slices.Clone(values))
		}
	}
	var facts []*fact
	for _, name := range slices.Sorted(maps.Keys(d.Facts)) {
		if declare(name, cel.BoolType) {
			e.facts[name] = &fact{name: name, source: d.Facts[name], slot: len(facts)}
			facts = append(facts, e.facts[name])
		}
	}
	e.cel = must(language().Extend(variables...))

	var errs map[string][]Error
	for _, ft := range facts {
		if e.compileFact(ft, nil); ft.errs == nil {
			continue
		}
		if errs == nil {
			errs = map[string][]Error{}
		}
		errs[ft.name] = ft.errs
	}
	return e, errs
}

func (e *Env) declares(name string) bool {
	_, isAttribute := e.slots[name]
	return isAttribute || e.lists[name] != nil || e.facts[name] != nil
}

// compileFact compiles ft, once. Waiting are the facts whose compilation led here.
func (e *Env) compileFact(ft *fact, waiting []*fact) {
	if ft.expr != nil {
		return
	}
	if ft.expr, ft.errs = (&compiler{env: e, waiting: append(waiting, ft)}).compile(ft.source); ft.errs != nil {
		err := fmt.Errorf("fact %q did not compile", ft.name)
		fail := func(*Frame) (bool, error) { return false, err }
		ft.expr = &Expr{eval: fail, root: &node{text: ft.name, eval: fail}}
	}
}

// Compile checks and compiles a condition, which must be a bool.
func (e *Env) Compile(source string) (*Expr, []Error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return (&compiler{env: e}).compile(source)
}

// Uses reports whether anything compiled so far names an attribute, list or fact.
func (e *Env) Uses(name string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.used[name]
}

// Unused returns, sorted, the lists and facts that nothing compiled so far uses.
func (e *Env) Unused() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	var unused []string
	for _, name := range e.names {
		if _, isAttribute := e.slots[name]; !isAttribute && !e.used[name] {
			unused = append(unused, name)
		}
	}
	slices.Sort(unused)
	return unused
}
