package policy

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/weir/weir/internal/cond"
)

// What a policy takes from outside its YAML: list files, keys and secrets.

const (
	maxFileBytes = 64 << 20
	// minSecretBytes keeps a secret from being guessed.
	minSecretBytes = 16
)

// readFile reads the text file that a key names. A relative path starts at the policy file that has the key.
func (c *compiler) readFile(at place, name string) (path, text string, ok bool) {
	if path = name; at.node != nil && !filepath.IsAbs(name) {
		path = filepath.Join(filepath.Dir(at.position().File), name)
	}
	c.policy.Linked = append(c.policy.Linked, path)
	if text, ok = c.policy.texts[path]; ok {
		return path, text, true
	}
	text, err := readText(path)
	if err != nil {
		c.fail(at, "%v; a relative path starts at the policy file", err)
		return path, "", false
	}
	c.policy.texts[path] = text
	return path, text, true
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func readText(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if len(text) > maxFileBytes {
		return "", fmt.Errorf("%s is larger than %d MiB, which is the most that is read", path, maxFileBytes>>20)
	}
	return lineEnds.Replace(string(text)), err
}

// listFile runs parallel to a list's values: the line of each, or 0 for one that is written in the policy.
type listFile struct {
	path  string
	lines []int
}

// failInList reports a condition's fault at the line of a list's file, if that is where it lies.
func (c *compiler) failInList(e *cond.ListError) bool {
	if e == nil || e.Index < 0 {
		return false
	}
	file, ok := c.listFiles[e.List]
	if !ok || file.lines[e.Index] == 0 {
		return false
	}
	c.errors.Add(Position{File: file.path, Line: file.lines[e.Index], Column: 1}, "%s%v", c.declared[e.List].subject, e.Cause)
	return true
}

// listValues returns a list's own values and those of its file.
func (c *compiler) listValues(name string, spec ListSpec) []string {
	at, values := c.declared[name], append([]string{}, spec.Values...)
	if spec.File == "" {
		return values
	}
	path, text, ok := c.readFile(at.key("file"), spec.File)
	if ok && strings.TrimSpace(text) == "" {
		c.fail(at.key("file"), "%s is empty, as if it were cut short; for a list with no values, write a # comment in it", path)
	}
	n, lines := 0, make([]int, len(values))
	for line := range strings.Lines(text) {
		n++
		line = strings.TrimPrefix(line, "\ufeff") // where two files were joined
		if value, err := listValue(strings.TrimSpace(line)); err != nil {
			c.errors.Add(Position{File: path, Line: n, Column: 1}, "%s%v", at.subject, err)
		} else if value != "" {
			values, lines = append(values, value), append(lines, n)
		}
	}
	c.listFiles[name] = listFile{path, lines}
	return values
}

var quotedValue = regexp.MustCompile(`^"((?:[^"]|"")*)"[\s,;]*(?:#.*)?$`)

func listValue(line string) (string, error) {
	if parts := quotedValue.FindStringSubmatch(line); parts != nil {
		return strings.ReplaceAll(parts[1], `""`, `"`), nil
	}
	for i := range len(line) {
		if line[i] == '#' && (i == 0 || line[i-1] == ' ' || line[i-1] == '\t') {
			line = line[:i]
			break
		}
	}
	// A spreadsheet ends a row with a separator for each empty cell.
	switch line = strings.TrimRight(line, " \t,;"); {
	case strings.ContainsAny(line, "\",;\t"):
		return "", errors.New("the line has a comma, semicolon, tab or quote; write one value on each line, in double quotes if it holds one of those")
	case !utf8.ValidString(line) || strings.ContainsRune(line, 0):
		return "", errors.New("the line is not UTF-8; save the file as UTF-8")
	}
	return line, nil
}

// secrets reads secret_env or secret_file. A file may hold several, one on each line, for rotation.
func (c *compiler) secrets(in place, env, file string) []string {
	at, text, origin := in.key("secret_env"), os.Getenv(env), "the variable "+env
	if file != "" {
		if env != "" {
			c.fail(at, "there is a secret_file too; keep one")
		}
		var ok bool
		at = in.key("secret_file")
		if origin, text, ok = c.readFile(at, file); !ok {
			return nil
		}
	}
	var secrets []string
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); len(line) >= minSecretBytes {
			secrets = append(secrets, line)
		} else if line != "" {
			c.fail(at, "the secret in %s is short enough to guess; use at least %d random characters", origin, minSecretBytes)
			return nil
		}
	}
	if secrets == nil {
		c.fail(at, "%s is empty or not set; put a secret in it (to check the policy, any %d characters will do)", origin, minSecretBytes)
	}
	return secrets
}
