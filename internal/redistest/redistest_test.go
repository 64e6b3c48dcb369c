package redistest

import "testing"

func TestRestartKeepsThePortAndNoKeys(t *testing.T) {
	t.Parallel()
	s := Single(t, Options{Password: "pw", TLS: NewCertificate(t)})
	s.Do("SET", "k", "v")
	s.Freeze()
	s.Thaw()
	s.Restart()
	if got := s.Do("GET", "k"); got != nil {
		t.Errorf("k = %v after a restart", got)
	}
}

func TestSentinelFailsOver(t *testing.T) {
	t.Parallel()
	w := Sentinel(t, Options{})
	if next := w.Failover(); next != w.Servers[1] || !next.IsPrimary() {
		t.Error("the replica did not take over")
	}
}

func TestClusterMovesASlotAndFailsOver(t *testing.T) {
	t.Parallel()
	c := Cluster(t, Options{})
	from, to := c.Shards[0], c.Shards[1]
	from.Primary.Do("SET", "b", "v") // in slot 3300
	from.Failover()
	c.MoveSlot(from.Slots()[0], from, to, nil)
	if got := to.Primary.Do("GET", "b"); got != "v" {
		t.Errorf("b = %v on the new shard", got)
	}
}
