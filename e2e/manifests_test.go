package e2e

import (
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/goccy/go-yaml"

	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/internal/server"
	"github.com/weir/weir/internal/testbed"
)

// launch is how a shipped file starts the program.
type launch struct {
	args []string
	env  map[string]string
	dir  string
}

func shipped(name string) string { return string(must(os.ReadFile(filepath.Join("..", name)))) }

// setting is the rest of the last line that begins with name.
func setting(t *testing.T, text, name string) string {
	t.Helper()
	found := regexp.MustCompile(`(?m)^`+name+`(.*)$`).FindAllStringSubmatch(text, -1)
	if found == nil {
		t.Fatalf("no line begins with %q", name)
	}
	return found[len(found)-1][1]
}

func assignments(text string) map[string]string {
	env := map[string]string{}
	for pair := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = value
	}
	return env
}

func imageLaunch(t *testing.T) launch {
	file := shipped("Dockerfile")
	l := launch{env: assignments(setting(t, file, "ENV ")), dir: setting(t, file, "WORKDIR ")}
	if err := json.Unmarshal([]byte(setting(t, file, "CMD ")), &l.args); err != nil {
		t.Fatal(err)
	}
	return l
}

// serve runs l with free loopback ports for its addresses, its paths under root, and a real Valkey for its store.
func (l launch) serve(t *testing.T, root string) *testbed.Server {
	t.Helper()
	if admin, ok := l.env["WEIR_ADMIN"]; ok { // On loopback the program would not mind.
		if err := (&server.Config{Admin: admin, AdminToken: l.env["WEIR_ADMIN_TOKEN"]}).CheckAdmin(); err != nil {
			t.Fatal(err)
		}
	}
	flags := outputOf(t, nil, testbed.Binary(t), "serve", "--help")
	env := []string{"WEIR_HTTP=127.0.0.1:0", "WEIR_GRPC=127.0.0.1:0", "WEIR_ADMIN=127.0.0.1:0", "WEIR_LOG_FORMAT=json", "WEIR_STORE_TIMEOUT=60s"}
	for name, value := range l.env {
		if flag := strings.ReplaceAll(strings.ToLower(strings.Replace(name, "WEIR_", "--", 1)), "_", "-"); !strings.Contains(flags, " "+flag+" ") {
			t.Errorf("%s is no flag's variable", name)
		}
		switch {
		case strings.HasPrefix(value, "redis://"):
			value = redistest.Single(t, redistest.Options{Program: "valkey-server"}).URL()
		case strings.HasPrefix(value, "/"):
			value = root + value
		case strings.Contains(value, ":"):
			value = "127.0.0.1:0"
		}
		env = append(env, name+"="+value)
	}
	return testbed.Serving(testbed.Run(t, env, "sh", append([]string{"-c", `cd "$0" && exec "$@"`, root + l.dir, testbed.Binary(t)}, l.args...)...))
}

func outputOf(t *testing.T, env []string, program string, args ...string) string {
	t.Helper()
	p := testbed.Run(t, env, testbed.Need(t, program), args...)
	if status := p.Wait(); status != 0 {
		t.Fatalf("%s ended with status %d", program, status)
	}
	return p.Output()
}

// rootWith is a directory that stands for a machine's root, with one file in it.
func rootWith(t *testing.T, path, text string) string {
	root := t.TempDir()
	testbed.WriteFile(t, root+path, text)
	return root
}

// keepsTallies restarts the program, which must have saved its state in dir.
func (l launch) keepsTallies(t *testing.T, dir string) {
	root := rootWith(t, "/etc/weir/weir.yaml", "rules: [{name: once, limit: 1/1d}]")
	for _, want := range []int{http.StatusOK, http.StatusTooManyRequests} {
		s := l.serve(t, root)
		if reply := s.Check("{}"); reply.Status != want {
			t.Errorf("got %+v, want %d", reply, want)
		}
		s.Stop()
	}
	if _, err := os.Stat(root + dir + "/state"); err != nil {
		t.Error(err)
	}
}

func TestShippedImage(t *testing.T) {
	t.Parallel()
	imageLaunch(t).keepsTallies(t, setting(t, shipped("Dockerfile"), "VOLUME "))
}

func TestShippedUnit(t *testing.T) {
	t.Parallel()
	unit := shipped("deploy/systemd/weir.service")
	l := launch{args: strings.Fields(setting(t, unit, "ExecStart="))[1:], env: assignments(setting(t, unit, "Environment="))}
	l.keepsTallies(t, "/var/lib/"+setting(t, unit, "StateDirectory="))

	for policy, want := range map[string]int{"rules: [{name: a, limit: 1/1d}]": 0, "rules: [{name: a, limit: soon}]": 1} {
		root := rootWith(t, l.env["WEIR_POLICY"], policy)
		check := os.Expand(setting(t, unit, "ExecReload=/usr/local/bin/weir "), func(name string) string { return root + l.env[name] })
		if status := testbed.Start(t, nil, strings.Fields(check)...).Wait(); status != want {
			t.Errorf("the reload's check of %s ended with status %d, want %d", policy, status, want)
		}
	}
}

func TestShippedCompose(t *testing.T) {
	t.Parallel()
	envoyFile := shipped("deploy/compose/envoy.yaml")
	shipped("deploy/compose/compose.yaml") // A change to it must void cached results.
	var project struct {
		Services map[string]struct {
			Environment map[string]string
			Volumes     []struct{ Source, Target string }
		}
	}
	config := outputOf(t, []string{"WEIR_ADMIN_TOKEN=sesame"}, "docker-compose", "--file", "../deploy/compose/compose.yaml", "config")
	if err := yaml.Unmarshal([]byte(config), &project); err != nil {
		t.Fatal(err)
	}
	l, service := imageLaunch(t), project.Services["weir"]
	maps.Copy(l.env, service.Environment)
	s := l.serve(t, rootWith(t, service.Volumes[0].Target+"/weir.yaml", string(must(os.ReadFile(service.Volumes[0].Source+"/weir.yaml")))))

	socket := func(address string) string {
		host, port, _ := net.SplitHostPort(address)
		return "{address: " + host + ", port_value: " + port + "}"
	}
	ingress := testbed.FreeAddress(t)
	envoyFile = edited(t, envoyFile, "timeout: 0.1s", "timeout: 60s", "timeout: 5s}", "timeout: 60s}",
		socket("0.0.0.0:10000"), socket(ingress), socket("weir"+l.env["WEIR_GRPC"]), socket(s.GRPC))
	envoyFile = strings.ReplaceAll(envoyFile, socket("127.0.0.1:9000"), socket(testbed.FreeAddress(t)))
	testbed.Run(t, nil, testbed.Need(t, "envoy"), "--config-yaml", envoyFile, "--concurrency", "1", "--disable-hot-restart").Await("starting workers")
	testbed.Eventually(t, "Envoy to reach the application", func() bool {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", ingress)
		return err == nil && conn.Close() == nil && testbed.Fetch(t, http.MethodGet, "http://"+ingress, "").Body == "Hello\n"
	})
	for _, want := range []int{200, 200, 200, 429} {
		if reply := testbed.Fetch(t, http.MethodGet, "http://"+ingress+"/search", ""); reply.Status != want {
			t.Errorf("got %+v, want %d", reply, want)
		}
	}
	if calls := s.Metric("weir_store_calls_total"); calls == 0 {
		t.Error("Valkey was never asked")
	}
}

// kubernetesObject has the fields that the test reads, of every kind.
type kubernetesObject struct {
	Kind     string
	Metadata struct{ Name string }
	Data     map[string]string
	Spec     struct {
		Template struct {
			Spec struct {
				Grace      int `yaml:"terminationGracePeriodSeconds"`
				Containers []kubernetesContainer
				Volumes    []struct {
					ConfigMap struct{ Name string } `yaml:"configMap"`
				}
			}
		}
	}
}

type kubernetesContainer struct {
	Args  []string
	Env   []struct{ Name string }
	Ports []struct {
		Name   string
		Number string `yaml:"containerPort"`
	}
	Mounts []struct {
		Path string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
	Startup   kubernetesProbe `yaml:"startupProbe"`
	Readiness kubernetesProbe `yaml:"readinessProbe"`
	Liveness  kubernetesProbe `yaml:"livenessProbe"`
}

type kubernetesProbe struct {
	Get struct{ Path, Port string } `yaml:"httpGet"`
}

func TestShippedKubernetes(t *testing.T) {
	t.Parallel()
	must(os.ReadDir("../deploy/kubernetes")) // A change there must void cached results.
	objects := map[string]kubernetesObject{}
	for text := range strings.SplitSeq(outputOf(t, nil, "kubectl", "kustomize", "../deploy/kubernetes"), "\n---\n") {
		var o kubernetesObject
		if err := yaml.Unmarshal([]byte(text), &o); err != nil {
			t.Fatal(err)
		}
		objects[o.Kind+"/"+o.Metadata.Name] = o
	}
	pod := objects["Deployment/weir"].Spec.Template.Spec
	container, l := pod.Containers[0], imageLaunch(t)
	l.args, l.env[container.Env[0].Name] = container.Args, "redis://from-the-secret"
	for _, port := range container.Ports {
		if address := l.env["WEIR_"+strings.ToUpper(port.Name)]; address != ":"+port.Number {
			t.Errorf("the port %s is %s, but the image listens on %q", port.Name, port.Number, address)
		}
	}
	s := l.serve(t, rootWith(t, container.Mounts[0].Path+"/weir.yaml", objects["ConfigMap/"+pod.Volumes[0].ConfigMap.Name].Data["weir.yaml"]))

	logged := func(message string) (fields map[string]any) {
		if err := json.Unmarshal([]byte(s.Await(`"msg":"`+message+`"`)), &fields); err != nil {
			t.Fatal(err)
		}
		return fields
	}
	ports := logged("serving")
	probe := func(p kubernetesProbe, want int) {
		if reply := testbed.Fetch(t, http.MethodGet, "http://"+ports[p.Get.Port].(string)+p.Get.Path, ""); reply.Status != want {
			t.Errorf("the probe %+v got %+v, want %d", p, reply, want)
		}
	}
	for _, p := range []kubernetesProbe{container.Startup, container.Readiness, container.Liveness} {
		probe(p, http.StatusOK)
	}

	s.Signal(syscall.SIGTERM)
	delay := must(time.ParseDuration(logged("draining")["delay"].(string)))
	probe(container.Readiness, http.StatusServiceUnavailable)
	if reply := s.Check(`{"attributes": {"ip": "192.0.2.1"}}`); reply.Status != http.StatusOK || s.Metric("weir_store_calls_total") == 0 {
		t.Errorf("a draining pod must go on counting in the store; got %+v", reply)
	}
	if grace := time.Duration(pod.Grace) * time.Second; grace <= delay {
		t.Errorf("the pod is killed after %s, while it drains for %s", grace, delay)
	}
}
