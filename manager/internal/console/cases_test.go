package console

import (
	"testing"

	"fleetidentity/manager/internal/store"
	"fleetidentity/manager/internal/store/storetest"
)

// cases run on SQLite here, and on PostgreSQL in postgres_test.go.
var cases = map[string]func(test){
	"a held broker says why":                 aHeldBrokerSaysWhy,
	"a known TPM needs a choice":             aKnownTPMNeedsAChoice,
	"a notice reaches its page":              aNoticeReachesItsPage,
	"a reenrolment keeps the host":           aReenrolmentKeepsTheHost,
	"a removal ends a request under way":     aRemovalEndsARequestUnderWay,
	"a sparse search loses nothing":          aSparseSearchLosesNothing,
	"acts on a host":                         actsOnAHost,
	"admins invite and remove each other":    adminsInviteAndRemoveEachOther,
	"an expired host can be allowed":         anExpiredHostCanBeAllowed,
	"an import says all its caveats":         anImportSaysAllItsCaveats,
	"an override needs a reason":             anOverrideNeedsAReason,
	"approving by words":                     approvingByWords,
	"batches cover only what was shown":      batchesCoverOnlyWhatWasShown,
	"empty pages say so":                     emptyPagesSaySo,
	"every route is guarded":                 everyRouteIsGuarded,
	"inviting machines":                      invitingMachines,
	"no page gives away the last four words": noPageGivesAwayTheLastFourWords,
	"only what was reviewed is approved":     onlyWhatWasReviewedIsApproved,
	"rolling out":                            rollingOut,
	"search filters and paging":              searchFiltersAndPaging,
	"signing in and out":                     signingInAndOut,
	"the broker is down":                     theBrokerIsDown,
	"untrusted text stays text":              untrustedTextStaysText,
}

// A test knows where to get an empty database.
type test struct {
	*testing.T
	database func(testing.TB) string
}

func (t test) store() *store.Store { return storetest.OpenAt(t, t.database(t)) }

func runCases(t *testing.T, database func(testing.TB) string) {
	for name, run := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(test{t, database})
		})
	}
}

func TestPages(t *testing.T) { runCases(t, storetest.SQLite) }
