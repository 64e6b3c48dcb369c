package api

import (
	"bytes"
	"testing"
)

func BenchmarkDecode(b *testing.B) {
	var d checkDecoder
	var body bytes.Buffer
	const text = `{"attributes":{"user":"ann","path":"/api/items","ip":"192.0.2.1"},"cost":1}`
	b.ReportAllocs()
	for b.Loop() {
		body.Reset()
		body.WriteString(text)
		if err := d.decode(&body); err != nil {
			b.Fatal(err)
		}
	}
}
