package redis

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"
)

// failed shuts a lane whose server is lost, so that its calls fail at once, and unsent.
func (b *backend) failed(s *session, l *lane, err error) {
	b.troubled.Store(int64(b.elapsed()))
	if lostServer(err) && b.session.Load().client == s.client && l.shut(notSent(redact(err))) {
		select {
		case b.kick <- struct{}{}:
		default:
		}
	}
}

// tend connects, and then keeps the connection and the heartbeat going. It reports the first attempt.
func (b *backend) tend(first chan<- error) {
	err := b.connect()
	first <- err
	for beaten := b.elapsed(); ; {
		wait := beatEvery
		for i := range b.lanes {
			if b.lanes[i].down.Load() != nil {
				wait = retryEvery
			}
		}
		select {
		case <-b.stop:
			return
		case <-b.kick:
		case <-time.After(wait):
		}
		s := b.session.Load()
		// A Cluster's client finds new primaries itself. Any other is replaced, which resolves its name again.
		if s == nil || !s.cluster && b.lanes[0].down.Load() != nil {
			if err = b.connect(); err == nil && s == nil {
				b.log.Info("connected to the store")
			}
			continue
		}
		// Probes overlap, so that one stuck on a frozen server does not delay finding its successor.
		for i := range b.lanes {
			if l := &b.lanes[i]; l.down.Load() != nil {
				b.upkeep.Go(func() {
					if b.probe(s, i) == nil {
						l.down.Store(nil)
					}
				})
			}
		}
		if now := b.elapsed(); now-beaten >= beatEvery {
			beaten = now
			b.upkeep.Go(func() { b.heartbeat(s) })
		}
	}
}

func (b *backend) connect() error {
	ctx, cancel := context.WithTimeout(context.Background(), 4*b.patience)
	defer cancel()
	// Left open while its primary is dead, a Sentinel's client multiplies its retries without bound.
	if old := b.session.Load(); old != nil {
		b.discard(old.client)
	}
	client, err := valkey.NewClient(b.target.clientOption(b.patience))
	var s *session
	if err == nil {
		s = &session{client: client, cluster: client.Mode() == valkey.ClientModeCluster, prefix: b.prefix}
		s.secret, err = b.beat(ctx, s)
	}
	if err != nil {
		b.troubled.Store(int64(b.elapsed()))
		b.discard(client)
		err = redact(err)
		b.lanes[0].shut(notSent(err))
		return err
	}
	b.session.Store(s)
	b.lanes[0].down.Store(nil)
	b.checkEviction(ctx, s)
	return nil
}

// discard closes a client, which waits a second for a server that is silent.
func (b *backend) discard(client valkey.Client) {
	if client != nil {
		b.upkeep.Go(client.Close)
	}
}

// misconfigured reports whether waiting will not cure an error of connect's.
func misconfigured(err error) bool {
	var certificate *tls.CertificateVerificationError
	return replied(err, denied) || errors.As(err, &certificate) || err != nil && strings.Contains(err.Error(), "cluster support disabled")
}

// probe writes to a lane's server. It outwaits the connection, because a Cluster's
// client looks for a new primary only after an error that is not the context's.
func (b *backend) probe(s *session, lane int) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*b.patience)
	defer cancel()
	return redact(s.client.Do(ctx, s.client.B().Set().Key(s.stem(lane)+"probe").Value("").Ex(time.Second).Build()).Error())
}

func (b *backend) heartbeat(s *session) {
	ctx, cancel := context.WithTimeout(context.Background(), b.patience)
	defer cancel()
	secret, err := b.beat(ctx, s)
	if err != nil {
		b.failed(s, &b.lanes[0], err)
	} else if secret != s.secret {
		next := *s
		next.secret = secret
		b.session.CompareAndSwap(s, &next)
	}
}

// beat agrees on the secret, and counts this node and the others. It takes two
// scripts because a slot that is migrating serves only one key at a time.
func (b *backend) beat(ctx context.Context, s *session) (secret [32]byte, err error) {
	text, err := secretScript.run(ctx, s.client, []string{s.stem(0) + "secret"},
		string(b.secret.Load()[:]), strconv.Itoa(int(secretLife.Seconds()))).ToString()
	if err != nil {
		return secret, err
	}
	copy(secret[:], text)
	b.secret.Store(&secret)
	reply, err := b.announce(ctx, s, nodeLife)
	if err != nil {
		return secret, err
	}
	// After trouble the others may not be back yet, and too low a count would make the next outage too generous.
	if live := max(reply[0], 1); live > b.nodes.Load() || b.elapsed()-time.Duration(b.troubled.Load()) >= nodeLife {
		b.nodes.Store(live)
	}
	b.sawTime(reply[1])
	return secret, nil
}

// announce returns the number of live nodes, and the store's time.
func (b *backend) announce(ctx context.Context, s *session, life time.Duration) ([]int64, error) {
	reply, err := nodesScript.run(ctx, s.client, []string{s.stem(0) + "nodes"}, b.node, strconv.FormatInt(life.Milliseconds(), 10)).AsIntSlice()
	if err == nil && len(reply) != 2 {
		err = fmt.Errorf("the store's reply has %d numbers, not 2", len(reply))
	}
	return reply, err
}

// checkEviction warns of a server that may drop tallies. One that will not tell is taken on trust.
func (b *backend) checkEviction(ctx context.Context, s *session) {
	client := s.client
	info, _ := client.Do(ctx, client.B().Info().Section("memory").Build().SetSlot(s.stem(0))).ToString()
	_, policy, found := strings.Cut(info, "\nmaxmemory_policy:")
	if policy, _, _ = strings.Cut(policy, "\r"); found && policy != "noeviction" && !strings.Contains(info, "\nmaxmemory:0\r") {
		b.log.Warn("the store may evict tallies when it is full, which forgives their keys; set maxmemory-policy to noeviction", "maxmemory_policy", policy)
	}
}
