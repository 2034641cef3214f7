/* The functions of Ascend's row that have files of their own. A plan's executable is its module. */
#pragma once

#include "target/ascend/module.h"
#include "target/report.h"

fus_status ascend_settle(fus_plan *plan, ascend_settings *settings, fus_error *error);
fus_status ascend_export(const fus_coverage *coverage, const char *prefix, fus_folder *export,
                         fus_error *error);
