package cli

import (
	"fmt"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

type resourceReport struct {
	Name     string `json:"name"`
	Share    string `json:"share"`
	Capacity int64  `json:"capacity"`
	Lease    string `json:"lease"`
	Refresh  string `json:"refresh"`
	Safe     *int64 `json:"safe,omitempty"`

	sharing policy.Sharing
}

type resourceReports []resourceReport

func describeResources(resources []*policy.Resource) (reports resourceReports) {
	for _, r := range resources {
		reports = append(reports, resourceReport{
			r.Name, r.Sharing.String(), r.Capacity, quota.FormatPeriod(r.Lease), quota.FormatPeriod(r.Refresh), r.Safe, r.Sharing,
		})
	}
	return reports
}

func (reports resourceReports) print(p *page) {
	var rows [][]string
	for _, r := range reports {
		capacity, safe := fmt.Sprint(r.Capacity, " in all"), "an equal share"
		switch r.sharing {
		case policy.Static:
			capacity, safe = fmt.Sprint(r.Capacity, " each"), fmt.Sprint(r.Capacity)
		case policy.Unshared:
			capacity, safe = "unlimited", "what it wants"
		default:
		}
		if r.Safe != nil {
			if safe = fmt.Sprint(*r.Safe); *r.Safe == policy.MaxCapacity {
				safe = "unlimited"
			}
		}
		rows = append(rows, []string{r.Name, r.Share, capacity, r.Lease, r.Refresh, safe})
	}
	p.table("RESOURCE\tSHARE\tCAPACITY\tLEASE\tREFRESH\tSAFE", rows)
}
