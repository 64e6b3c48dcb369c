package redistest

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testbed"
)

const (
	shards = 3
	slots  = 16384
)

// Sharded is a Cluster of three shards, which fails over after two seconds' silence.
type Sharded struct {
	// Shards have the slots in equal thirds, in order, until some are moved.
	Shards []*Shard

	t testing.TB
}

// Shard is a primary and its replica, as its own methods last left them.
type Shard struct{ Primary, Replica *Server }

// Cluster starts the six servers, and waits until all agree and could fail over.
func Cluster(t testing.TB, opts Options) *Sharded {
	t.Helper()
	config := func() []string {
		return append([]string{"cluster-enabled yes", "cluster-node-timeout 2000", "cluster-replica-validity-factor 0", "hz 50"}, opts.data()...)
	}
	c := &Sharded{t: t}
	for i := range shards {
		shard := &Shard{start(t, opts, config), start(t, opts, config)}
		add := []string{"CLUSTER", "ADDSLOTS"}
		for slot := i * slots / shards; slot < (i+1)*slots/shards; slot++ {
			add = append(add, strconv.Itoa(slot))
		}
		shard.Primary.Do(add...)
		shard.Primary.Do("CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
		c.Shards = append(c.Shards, shard)
	}
	all := c.Servers()
	for i, s := range all {
		for _, other := range all[:i] {
			s.Do("CLUSTER", "MEET", "127.0.0.1", other.port())
		}
	}
	for _, shard := range c.Shards {
		shard.Replica.insist("CLUSTER", "REPLICATE", shard.Primary.id())
	}
	for _, shard := range c.Shards {
		shard.Replica.awaitSync()
	}
	for _, s := range all {
		testbed.Eventually(t, "the cluster to agree", func() bool {
			return strings.Count(s.Do("CLUSTER", "NODES").(string), "slave") == shards && s.clusterIsUp()
		})
	}
	return c
}

func (s *Server) id() string { return s.Do("CLUSTER", "MYID").(string) }

func (s *Server) clusterIsUp() bool {
	return strings.Contains(s.Do("CLUSTER", "INFO").(string), "cluster_state:ok")
}

// Servers lists the primaries and then the replicas.
func (c *Sharded) Servers() []*Server {
	all := make([]*Server, 2*shards)
	for i, shard := range c.Shards {
		all[i], all[shards+i] = shard.Primary, shard.Replica
	}
	return all
}

// URL names the primaries.
func (c *Sharded) URL() string {
	all := c.Servers()
	return all[0].opts.url("", all[:shards]...)
}

// Failover has the replica take over from a healthy primary, and waits until it has.
func (s *Shard) Failover() {
	s.Replica.t.Helper()
	s.Replica.awaitSync()
	s.Replica.Do("CLUSTER", "FAILOVER")
	s.AwaitSuccessor()
}

// AwaitSuccessor waits until the replica has taken over, as it does from a killed or frozen primary.
func (s *Shard) AwaitSuccessor() {
	s.Replica.t.Helper()
	testbed.Eventually(s.Replica.t, "the replica to take over", func() bool { return s.Replica.IsPrimary() && s.Replica.clusterIsUp() })
	s.Primary, s.Replica = s.Replica, s.Primary
}

// Slots lists the slots in which the shard has keys, in order.
func (s *Shard) Slots() []int {
	const script = `local slots = {}
		for slot = 0, 16383 do
			if redis.call("CLUSTER", "COUNTKEYSINSLOT", slot) > 0 then slots[#slots + 1] = slot end
		end
		return slots`
	var list []int
	for _, slot := range s.Primary.Do("EVAL", script, "0").([]any) {
		list = append(list, int(slot.(int64)))
	}
	return list
}

// MoveSlot reshards one slot as redis-cli does, ten keys at a time. It calls
// midway, if that is not nil, before each ten and after the last.
func (c *Sharded) MoveSlot(slot int, from, to *Shard, midway func()) {
	c.t.Helper()
	n, source, target := strconv.Itoa(slot), from.Primary, to.Primary
	target.insist("CLUSTER", "SETSLOT", n, "IMPORTING", source.id())
	source.insist("CLUSTER", "SETSLOT", n, "MIGRATING", target.id())
	migrate := []string{"MIGRATE", "127.0.0.1", target.port(), "", "0", "60000"}
	if password := target.opts.Password; password != "" {
		migrate = append(migrate, "AUTH", password)
	}
	for {
		if midway != nil {
			midway()
		}
		keys := source.Strings("CLUSTER", "GETKEYSINSLOT", n, "10")
		if len(keys) == 0 {
			break
		}
		source.Do(slices.Concat(migrate, []string{"KEYS"}, keys)...)
	}
	for _, s := range []*Server{target, source} {
		s.Do("CLUSTER", "SETSLOT", n, "NODE", target.id())
	}
}
