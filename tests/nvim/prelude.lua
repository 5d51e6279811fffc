-- What a test's script can use. It stands in for the person at the pickers.

outlay = require("outlay")
pickers, notices = {}, {}

vim.ui.select = function(items, options, choose)
  local labels = vim.tbl_map(options.format_item, items)
  local function pick(label)
    for at, item in ipairs(items) do
      if label and vim.startswith(labels[at], label) then
        return choose(item, at)
      end
    end
    assert(not label, label)
    choose(nil, nil)
  end
  table.insert(pickers, { prompt = options.prompt, labels = labels, pick = pick })
end

vim.notify = function(message)
  table.insert(notices, message)
end

function buffer()
  for _, one in ipairs(vim.api.nvim_list_bufs()) do
    if vim.bo[one].filetype == "outlay" then
      return one
    end
  end
end

function shown()
  return buffer() and table.concat(vim.api.nvim_buf_get_lines(buffer(), 0, -1, false), "\n") or ""
end

function await(condition)
  local met = vim.wait(tonumber(vim.env.DEADLINE_S) * 1000, condition, 5)
  assert(met, ("gave up at:\n%s\n%s\n%s"):format(shown(), outlay.meter(), vim.inspect(notices)))
end

function picker(number)
  await(function()
    return pickers[number]
  end)
  return pickers[number]
end

function state(wanted)
  await(function()
    return vim.startswith(outlay.meter(), "Outlay " .. wanted)
  end)
  return outlay.status()
end

--- Runs the command line, as a second client. The editor hears events meanwhile.
function cli(...)
  local code
  vim.fn.jobstart({ "outlay", ... }, {
    on_exit = function(_, exit)
      code = exit
    end,
  })
  await(function()
    return code
  end)
  assert(code == 0, "outlay exited with " .. code)
end

function main(script)
  local ran, result = xpcall(loadfile(script), debug.traceback)
  io.stdout:write(vim.json.encode({ ran = ran, result = result, errors = vim.v.errmsg }))
  vim.cmd("qall!")
end

--- The lines that are wholly in sight in the floating window, and how many rows are under it.
function floating()
  for _, window in ipairs(vim.api.nvim_tabpage_list_wins(0)) do
    local place = vim.api.nvim_win_get_config(window)
    if place.relative ~= "" then
      local lines = vim.api.nvim_win_call(window, function()
        return table.concat(vim.fn.getline("w0", "w$"), "\n")
      end)
      return { lines = lines, below = vim.o.lines - vim.fn.win_screenpos(window)[1] - place.height }
    end
  end
end
