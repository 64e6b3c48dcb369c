package policy

import _ "embed"

//go:generate go test -run TestSchemaIsCurrent -update

//go:embed schema.json
var schema string

// Schema returns the JSON Schema of a policy file, for editors.
func Schema() []byte { return []byte(schema) }
