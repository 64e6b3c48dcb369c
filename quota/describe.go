package quota

import "fmt"

// Describe writes the limit for a reader. Unlike String it leaves out a lease, which would read as the period of a rate.
func (q Quota) Describe() string {
	if q.Algorithm == Leases && q.Limit != Unlimited {
		return fmt.Sprintf("%d at once", q.Limit)
	}
	return q.String()
}
