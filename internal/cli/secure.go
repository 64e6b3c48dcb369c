package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// secret is a value given by a flag, its variable, or a file.
type secret struct {
	flag, file string
	to         *string
	flags      *pflag.FlagSet
}

func secretFlag(cmd *cobra.Command, to *string, name, usage string) *secret {
	s := &secret{flag: name, to: to, flags: cmd.Flags()}
	s.flags.StringVar(to, name, "", usage+"; other users can read a flag, so prefer the variable or the file")
	s.flags.StringVar(&s.file, name+"-file", "", "`FILE` that holds --"+name)
	return s
}

func (o *serveOptions) secretFlag(cmd *cobra.Command, to *string, name, usage string) {
	o.secrets = append(o.secrets, secretFlag(cmd, to, name, usage))
}

// read refuses an empty secret, as from an unset shell variable: it would turn the guard off.
func (s *secret) read() error {
	if s.file == "" {
		for _, flag := range []string{s.flag, s.flag + "-file"} {
			if _, set := os.LookupEnv(variableOf(flag)); strings.TrimSpace(*s.to) == "" && (set || s.flags.Changed(flag)) {
				return fmt.Errorf("--%s or %s is empty; give it a value, or leave it out", flag, variableOf(flag))
			}
		}
		return nil
	}
	if *s.to != "" {
		return fmt.Errorf("--%s and --%[1]s-file are both set; keep one", s.flag)
	}
	text, err := os.ReadFile(s.file)
	if err == nil {
		text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	}
	if err != nil {
		return fmt.Errorf("--%s-file: %w", s.flag, err)
	}
	if *s.to = strings.TrimSpace(string(text)); *s.to == "" {
		return fmt.Errorf("--%s-file: %q is empty", s.flag, s.file)
	}
	return nil
}

// tlsPorts are the ports that can speak TLS.
var tlsPorts = []string{"http", "grpc", "resp", "admin", "metrics", "listen"}

func (o *serveOptions) registerSecurity(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&o.TLS.Cert, "tls-cert", "", "PEM `FILE` of the server's certificate, which turns TLS on")
	flags.StringVar(&o.TLS.Key, "tls-key", "", "PEM `FILE` of the server's private key")
	flags.StringVar(&o.TLS.CA, "tls-client-ca", "", "PEM `FILE` of the authorities that clients must have a certificate from")
	flags.StringVar(&o.TLSClientSAN, "tls-client-san", "", "DNS `NAME` or URI that a client's certificate must carry")
	parsedFlag(cmd, &o.TLSPorts, parseTLSPorts, "tls-ports", "PORTS", "http,grpc,resp", "the ports that speak TLS")
	o.secretFlag(cmd, &o.Token, "token", "`TOKEN` that callers must present for a decision")
}

func parseTLSPorts(text string) ([]string, error) {
	ports := strings.Fields(strings.ReplaceAll(strings.ToLower(text), ",", " "))
	if len(ports) == 0 || slices.ContainsFunc(ports, func(port string) bool { return !slices.Contains(tlsPorts, port) }) {
		return nil, errors.New("write some of " + strings.Join(tlsPorts, ","))
	}
	return ports, nil
}

// completeSecurity refuses the half-settings that would leave a port less guarded than it looks.
func (o *serveOptions) completeSecurity() error {
	switch {
	case (o.TLS.Cert == "") != (o.TLS.Key == ""):
		return errors.New("--tls-cert and --tls-key go together")
	case o.TLS.CA != "" && o.TLS.Cert == "":
		return errors.New("--tls-client-ca needs --tls-cert and --tls-key")
	case o.flags.Changed("tls-ports") && o.TLS.Cert == "":
		return errors.New("--tls-ports needs --tls-cert and --tls-key")
	case o.TLSClientSAN != "" && o.TLS.CA == "":
		return errors.New("--tls-client-san needs --tls-client-ca")
	}
	for _, s := range o.secrets {
		if err := s.read(); err != nil {
			return err
		}
	}
	return nil
}
