-- Why a person is asked, as a name. `note` says the same in words.
alter table approvals add cause text;
